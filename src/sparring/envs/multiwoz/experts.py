"""Solves a visit knowing its goal, for the few conversations that the warm start imitates.

The expert uses only what the tourist has said. Its own words are model-written.
"""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sparring.chat.openai_format import call_entry
from sparring.envs.multiwoz.desk import DOMAINS
from sparring.envs.multiwoz.env import Visit
from sparring.envs.multiwoz.goals import Wish
from sparring.types import Call, Task

_WORDS = {"pricerange": "price range", "stay": "number of nights", "people": "number of people"}


def most_varied(tasks: Sequence[Task], count: int) -> list[Task]:
    """Tasks that show the most fields and setbacks, since RL rewards only what is tried."""

    def shown(task: Task) -> set[tuple[str | None, str]]:
        setbacks = [name for name in ("wishes", "bookings") if task.state[name][1:]]
        return {(task.kind, name) for name in [*task.state["wishes"][-1], *setbacks]}

    chosen, seen = list[Task](), Counter[object]()
    for _ in tasks[:count]:
        others = (task for task in tasks if task not in chosen)
        chosen.append(max(others, key=lambda task: sum(4.0 ** -seen[one] for one in shown(task))))
        seen.update(shown(chosen[-1]))
    return chosen


def solve(visit: Visit) -> list[dict[str, Any]]:
    """The conversation as OpenAI messages."""
    domain = DOMAINS[visit.domain]
    messages: list[dict[str, Any]] = []

    def call(verb: str, values: Wish) -> Any:
        schemas = domain.searched | domain.booked
        is_number = {name: schemas.get(name, {}).get("type") == "integer" for name in values}
        typed = {name: int(value) if is_number[name] else value for name, value in values.items()}
        made, number = Call(name=f"{verb}_{visit.domain}", arguments=typed), f"call_{len(messages)}"
        text = visit.run(made).text
        messages.append({"role": "assistant", "tool_calls": [call_entry(made, number)]})
        messages.append({"role": "tool", "tool_call_id": number, "content": text})
        return json.loads(text)

    said: str | None = visit.task.turns[0].user
    searched: Wish = {}
    while said is not None:
        messages.append({"role": "user", "content": said})
        told = {name: value for line in visit.said for name, value in line["says"].items()}
        known = {name: value for name, value in told.items() if name in visit.wishes[0]}
        if known != searched:
            searched, found = known, call("find", known)
        if (row := found["first"]) is None:
            reply = "I found nothing like that. Would something else do?"
        elif not told.keys() & domain.booked.keys() - domain.searched.keys():
            reply = f"I found {found['count']}, such as {row[domain.key]}. Shall I book it?"
        elif visit.untold:
            reply = f"What is the {_WORDS.get(visit.untold[0], visit.untold[0])}?"
        else:
            booking = call("book", {domain.key: row[domain.key]} | visit.bookings[0])
            reply = "Sorry, that is full. Would you like to try something else?"
            if booking["booked"]:
                reply = f"It is booked. Your reference is {booking['reference']}."
        messages.append({"role": "assistant", "content": reply})
        said = visit.answer(reply)
    return messages
