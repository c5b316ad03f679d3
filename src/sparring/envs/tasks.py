"""Task files: JSON Lines, a task a line."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sparring.errors import InputError, suggest
from sparring.jsontext import parse_json
from sparring.textfiles import read_text
from sparring.types import Task, Turn
from sparring.validation import validate

_CHECKS = [name for name in Turn.model_fields if name != "user"]


def read_tasks(path: Path) -> dict[str, Task]:
    """The file's tasks in order, each under its place ("train.jsonl, line 3") for messages."""
    tasks: dict[str, Task] = {}
    line_of_id: dict[str, int] = {}
    # Not splitlines(): JSON strings may hold other line separators, such as U+2028.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not (line := line.strip().lstrip("\ufeff")):
            continue
        place = f"{path}, line {number}"
        task = _read_task(line, place)
        task = task if task.id else task.model_copy(update={"id": f"task-{len(tasks) + 1}"})
        if (first := line_of_id.setdefault(task.id, number)) != number:
            raise InputError(f"{place}: the id '{task.id}' is taken by line {first}. Change one.")
        tasks[place] = task
    if not tasks:
        raise InputError(f"{path} has no tasks. Write one JSON object on each line.")
    return tasks


def format_tasks(tasks: Iterable[Task]) -> str:
    """Tasks as the text of a task file."""
    return "".join(task.model_dump_json(exclude_none=True) + "\n" for task in tasks)


def _read_task(line: str, place: str) -> Task:
    try:
        record = parse_json(line)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{place}: not valid JSON ({error.msg}, column {error.colno}). "
            "Write each task as one JSON object on one line."
        ) from None
    except ValueError as error:
        raise InputError(f"{place}: {error}. Correct the line.") from None
    if not isinstance(record, dict):
        raise InputError(f"{place}: not a task. Write each task as one JSON object on one line.")
    return validate(Task, _with_turns(record, place), place)


def _with_turns(record: dict[str, Any], place: str) -> dict[str, Any]:
    """Expand the short form of a one-turn task."""
    known = [*Task.model_fields, "prompt", *_CHECKS]
    fields = {key.strip().lower(): value for key, value in record.items()}
    if len(fields) < len(record):
        raise InputError(f"{place}: two keys differ only in letter case. Remove one.")
    for key in fields:
        if key not in known:
            raise InputError(f"{place}: unknown key '{key}'. {suggest(key, known)}")
    turn = {key: fields.pop(key) for key in ["prompt", *_CHECKS] if key in fields}
    if "turns" in fields:
        if turn:
            raise InputError(f"{place}: '{next(iter(turn))}' is beside 'turns'. Move it into one.")
        return fields
    if not isinstance(turn.get("prompt"), str) or not turn["prompt"].strip():
        raise InputError(f"{place}: the user says nothing. Add a 'prompt' text, or 'turns'.")
    turn["user"] = turn.pop("prompt")
    return fields | {"turns": [validate(Turn, turn, place)]}
