"""The order in which a call's arguments are taught. It counts in no check.

llama.cpp allows only the schema's order, the required arguments first, so a model that was taught
another loses there every argument that it passes over. Elsewhere, the order in which the user says
the values can be easier: a model that copies from left to right need only name the next one.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from sparring.chat.schemas import choices_of, merged, whole_schema
from sparring.envs.replay import PreparedTask
from sparring.rollout.logs import with_log
from sparring.types import Call, LogEntry, Schema, Tool


def in_order(ready: PreparedTask, order: str) -> PreparedTask:
    """An equal task, with its arguments in the order "schema" or "spoken"."""
    tools = {tool.name: tool for tool in ready.tools}

    def ordered(call: Call, said: str) -> Call:
        if order == "spoken":
            items = sorted(call.arguments.items(), key=lambda item: _place(item[1], said))
            return Call(name=call.name, arguments=dict(items))
        schema = _schema_of(tools[call.name].model_dump_json()) if call.name in tools else {}
        return Call(name=call.name, arguments=_as_listed(call.arguments, schema))

    def reordered(log: Sequence[LogEntry]) -> Iterator[LogEntry]:
        said = ""
        for entry in log:
            said = entry.content if entry.role == "user" else said
            calls = [ordered(call, said) for call in entry.calls]
            yield entry.model_copy(update={"calls": calls}) if calls else entry

    if ready.task.log:
        return with_log(ready, list(reordered(ready.task.log)))
    reference = ready.reference and [
        replace(
            played,
            actions=[
                replace(a, call=a.call and ordered(a.call, turn.user)) for a in played.actions
            ],
        )
        for turn, played in zip(ready.task.turns, ready.reference, strict=True)
    ]
    return replace(ready, reference=reference)


@lru_cache(maxsize=1024)  # every log lists the tools again
def _schema_of(tool: str) -> Schema:
    return whole_schema(Tool.model_validate_json(tool).parameters)


def _as_listed(value: Any, given: object) -> Any:
    """The value with the keys of each object in it as its schema lists them."""
    schema = merged(given)
    for choice in choices_of(schema):
        value = _as_listed(value, choice) if isinstance(value, dict | list) else value
    if isinstance(value, list):
        return [_as_listed(item, schema.get("items")) for item in value]
    if not isinstance(value, dict):
        return value
    fields = schema["properties"]
    listed = sorted(filter(value.__contains__, fields), key=lambda k: k not in schema["required"])
    return {
        key: _as_listed(value[key], fields.get(key)) for key in dict.fromkeys([*listed, *value])
    }


def _place(value: object, said: str) -> int:
    """As whole words if it can be: "one" is in "someone" too."""
    text, said = str(value).lower(), said.lower()
    if text not in said:
        return len(said)
    whole = re.search(rf"(?<!\w){re.escape(text)}(?!\w)", said)
    return whole.start() if whole else said.index(text)
