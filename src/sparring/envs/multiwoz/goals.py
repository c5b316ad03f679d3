"""Turns the dialogues that end in a booking into tasks: a goal, and the tourist's own words.

A task's state has the `wishes` for what to find and the `bookings` to try, each in order, of which
only the last can be met. Its `lines` are what the tourist may say, with the values in each.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from sparring.data.records import read_records
from sparring.envs.multiwoz.desk import DOMAINS, database, search
from sparring.types import Task, Turn

Wish = dict[str, str]
Line = dict[str, Any]
_FIELDS = {"Price": "pricerange", "Dest": "destination", "Depart": "departure"}
_FIELDS |= {"Leave": "leaveAt", "Arrive": "arriveBy"}
_PLAIN = {  # model-written, for a value that nobody in the split said
    "parking": "I need free parking.",
    "internet": "I need free wifi.",
    "stay": "It is for {} nights.",
    "people": "It is for {} people.",
    "leaveAt": "I want to leave after {}.",
    "arriveBy": "I need to arrive by {}.",
}


def tasks_in(folder: Path, split: str) -> list[Task]:
    """The tasks of the split "val" or "test", the domains in turn. They share no words."""
    by_domain = []
    for name, domain in DOMAINS.items():
        records = (one for _, one in read_records(folder / f"{name}_dialogues.jsonl"))
        dialogues = [one for one in records if one["split"] == split]
        spare = sorted(
            (line for one in dialogues for line in _lines(one)), key=lambda x: len(x["text"])
        )
        tasks = []
        for one in (one for one in dialogues if one["goal"][name].get("book")):
            goal, rows = one["goal"][name], database(folder, name)
            booking = {key: goal["book"][key] for key in domain.booked}
            wishes = [w for w in [goal.get("fail_info")] if w and not search(rows, w)] + [
                goal["info"]
            ]
            failing = booking | goal.get("fail_book", {})
            bookings = [failing] * (failing != booking) + [booking]
            if search(rows, goal["info"]):
                tasks.append(_task(one, name, wishes, bookings, spare))
        by_domain.append(tasks)
    return [task for row in zip_longest(*by_domain) for task in row if task]


def agrees(line: Line, wanted: Wish) -> bool:
    """Whether a line says only what is wanted now."""
    return all(wanted.get(name) == value for name, value in line["says"].items())


def _task(
    dialogue: dict[str, Any],
    domain: str,
    wishes: list[Wish],
    bookings: list[Wish],
    spare: Sequence[Line],
) -> Task:
    stages = [wishes[0], *(wishes[-1] | booking for booking in bookings)]
    lines = [line for line in _lines(dialogue) if any(agrees(line, one) for one in stages)]
    for wanted in stages:
        for name, value in wanted.items():
            if not any(name in line["says"] and agrees(line, wanted) for line in lines):
                text = _PLAIN.get(name, f"The {name} should be {{}}.").format(value)
                plain = {"text": text, "says": {name: value}}
                lines.append(next((one for one in spare if one["says"] == plain["says"]), plain))
    lines.sort(key=lambda line: not agrees(line, wishes[0]))
    state = {"domain": domain, "wishes": wishes, "bookings": bookings, "lines": lines}
    turn = Turn(user=lines[0]["text"], expect={"is_right": True})
    return Task(id=dialogue["id"], kind=domain, turns=[turn], state=state)


def _lines(dialogue: dict[str, Any]) -> Iterator[Line]:
    for turn in dialogue["log"][::2]:
        acts = (pairs for act, pairs in turn["dialog_act"].items() if act.endswith("-Inform"))
        says = {
            _FIELDS.get(name, name.lower()): value.lower()
            for pairs in acts
            for name, value in pairs
        }
        says = {name: value for name, value in says.items() if value not in ("none", "dontcare")}
        is_wanted = any(
            goal.get("info", {}).get("type") == "hotel"
            for goal in dialogue["goal"].values()
            if isinstance(goal, dict)
        )
        if says.get("type") == "hotel" and not is_wanted:
            del says["type"]  # people call any place to stay a hotel
        if says:
            yield {"text": re.sub(r" (?=[.,?!]|'\w|n't)", "", turn["text"]).strip(), "says": says}
