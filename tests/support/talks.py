"""Model-written logs of table bookings."""

import json

from sparring.chat.openai_format import tool_entry
from sparring.data.tasks import format_tasks
from sparring.envs.replay import PreparedTask
from sparring.growth.catalogue import Catalogue
from sparring.growth.grower import Grower
from sparring.types import Call, LogEntry, Task, Tool

SYSTEM = "Today is Friday, 2019-03-01."
FIELDS = {"city": {"type": "string"}, "day": {"type": "string"}, "time": {"type": "string"}}
FIELDS |= {
    "people": {"type": "integer", "enum": [1, 2, 3, 4], "default": 2},
    "name": {"type": "string"},
}
FIELDS |= {"garden": {"type": "boolean"}}
TOOLS = [
    Tool(name=name, parameters={"type": "object", "properties": FIELDS, "required": ["city"]})
    for name in ("find", "book")
]


def talk(*parts):
    """Texts take turns, from the user on. A pair is a call, and a table its result."""
    log = []
    for part in parts:
        if isinstance(part, tuple):
            log.append(LogEntry(role="assistant", calls=[Call(name=part[0], arguments=part[1])]))
        elif isinstance(part, dict):
            log.append(LogEntry(role="tool", content=json.dumps(part)))
        else:
            role = "assistant" if log and log[-1].role != "assistant" else "user"
            log.append(LogEntry(role=role, content=part))
    return log


def booking(city, name, day, said_day, time, said_time):
    details = {"city": city, "name": name, "day": day, "time": time, "people": 3}
    return talk(
        f"I want a table in {city}.",
        ("find", {"city": city}),
        {"name": name, "city": city, "stop": f"{city} Station", "price": 4150},
        f"{name} is by {city} Station, and costs $4150.",
        f"Book it for three people on {said_day} at {said_time}.",
        ("book", details),
        details,
        f"Booked for 3 people at {said_time}.",
    )


OSLO = booking("Oslo", "Red Fox", "2019-03-06", "next Wednesday", "19:30", "7:30 pm")
LIMA = booking("Lima", "Blue Owl", "2019-03-12", "March 12th", "11:15", "11:15 am")
AGAIN = talk(
    *("A table in San Jose, please.", ("find", {"city": "San Jose"}), {}, "I have one."),
    *("Is there one with a garden?", ("find", {"city": "San Jose", "garden": True}), {}, "Yes."),
)


def as_tasks(logs):
    turns = [{"user": "-", "calls": []}]
    return [Task(id=str(n), turns=turns, log=log) for n, log in enumerate(logs)]


def catalogue_of(logs, tools):
    return Catalogue(as_tasks(logs), tools)


def grower(*logs):
    return Grower([PreparedTask(task, "", TOOLS, []) for task in as_tasks(logs)], SYSTEM)


def logs_project(folder, model, *logs):
    """Settings that train on the logs, whose tools never run."""
    (folder / "tools.json").write_text(json.dumps(list(map(tool_entry, TOOLS))))
    (folder / "logs.jsonl").write_text(format_tasks(as_tasks(logs)))
    env = {"tools": str(folder / "tools.json"), "tasks": str(folder / "logs.jsonl")}
    limits = {"max_context_tokens": 2000}
    return {
        "model": str(model),
        "env": env,
        "chat": {"system": SYSTEM, "format": "compact"},
        "rollout": limits,
    }
