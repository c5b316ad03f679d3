"""Task files."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sparring.data.formats.reading import is_log
from sparring.data.logs import conversations_in, read_conversation
from sparring.data.records import stream_records
from sparring.errors import InputError, suggest
from sparring.types import Task, Turn
from sparring.validation import validate

_TURN_KEYS = [name for name in Turn.model_fields if name != "user"]


def read_tasks(path: Path) -> dict[str, Task]:
    """The file's tasks in order, each under its place ("train.jsonl, line 3") for messages."""
    # A log file is streamed twice, since its parsed records would take ten times its size.
    kinds = (is_log(record) for _, record in stream_records(path))
    if (begins_with_a_log := next(kinds, None)) is None:
        raise InputError(f"{path} has no tasks. Write one JSON object on each line.")
    only_logs, records = begins_with_a_log and all(kinds), stream_records(path)
    if only_logs:
        found = {at: logged.task_with_log for at, logged in conversations_in(records, path).items()}
    else:
        found = {f"{path}, {at}": read_task(record, f"{path}, {at}") for at, record in records}
    return with_ids(found)


def with_ids(found: Mapping[str, Task]) -> dict[str, Task]:
    """Number the tasks that have no id, and refuse repeated ids."""
    tasks: dict[str, Task] = {}
    place_of_id: dict[str, str] = {}
    for place, task in found.items():
        task = task if task.id else task.model_copy(update={"id": f"task-{len(tasks) + 1}"})
        if (first := place_of_id.setdefault(task.id, place)) != place:
            taken = first.rpartition(", ")[2]
            raise InputError(f"{place}: the id '{task.id}' is taken by {taken}. Change one.")
        tasks[place] = task
    return tasks


def format_tasks(tasks: Iterable[Task]) -> str:
    return "".join(task.model_dump_json(exclude_none=True) + "\n" for task in tasks)


def json_lines(records: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def read_task(record: dict[str, Any], place: str) -> Task:
    """A task in its long form, its one-turn form or OpenAI's."""
    if is_log(record):
        return read_conversation(record, place).task_with_log
    known = [*Task.model_fields, "prompt", *_TURN_KEYS]
    for key in record:
        if key not in known:
            raise InputError(f"{place}: unknown key '{key}'. {suggest(key, known)}")
    fields = {key: value for key, value in record.items() if value is not None}
    turn = {key: fields.pop(key) for key in ["prompt", *_TURN_KEYS] if key in fields}
    if "turns" in fields:
        if turn:
            raise InputError(f"{place}: '{next(iter(turn))}' is beside 'turns'. Move it into one.")
        return validate(Task, fields, place)
    if not isinstance(turn.get("prompt"), str) or not turn["prompt"].strip():
        raise InputError(f"{place}: the user says nothing. Add a 'prompt' text, or 'turns'.")
    turn["user"] = turn.pop("prompt")
    return validate(Task, fields | {"turns": [validate(Turn, turn, place)]}, place)
