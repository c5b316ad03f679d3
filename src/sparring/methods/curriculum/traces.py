"""A task with the results of its calls, and where each argument came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

from sparring.jsontext import json_or_text
from sparring.methods.curriculum.values import (
    Place,
    Value,
    is_value,
    leaves,
    mentions,
    offered_by,
    spell,
)
from sparring.types import Call, Result, Task, Tool


class Rejected(Exception):
    """A draft that is given up, with the reason under which it is counted."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(detail or reason)
        self.reason = reason


class From(StrEnum):
    """How an agent can know an argument."""

    SAID = "said"  # in this request
    EARLIER = "earlier"  # in an earlier one
    RESULT = "result"
    SCHEMA = "schema"
    IMPLIED = "implied"  # nowhere in so many words


@dataclass(frozen=True)
class Source:
    """Where a value is known from. For a result: which call's, where in it, and how rounded."""

    value: Value
    kind: From
    call: int = -1
    place: Place = ()
    decimals: int | None = None


@dataclass(frozen=True)
class Trace:
    """A task whose every turn has calls, and their results in order."""

    task: Task
    tools: Sequence[Tool]
    results: Sequence[str]

    @cached_property
    def calls(self) -> list[Call]:
        """The calls of all turns."""
        return calls_of(self.task)

    @cached_property
    def turn_of(self) -> list[int]:
        """The turn of each call."""
        return [index for index, turn in enumerate(self.task.turns) for _ in turn.calls or []]

    @cached_property
    def sources(self) -> list[dict[Place, Source]]:
        """For each call, the source of each value among its arguments."""
        return [
            {
                place: self.source(leaf, self.turn_of[index], index, self._schema(call, place))
                for place, leaf in leaves(call.arguments)
                if is_value(leaf)
            }
            for index, call in enumerate(self.calls)
        ]

    def tool(self, name: str) -> Tool:
        """The tool of a call."""
        return next(tool for tool in self.tools if tool.name == name)

    def source(self, value: Value, turn: int, calls_made: int, schema: dict[str, Any]) -> Source:
        """Where a value that is needed in a turn, after so many calls, is known from."""
        turns, start = self.task.turns, turn
        while start and not turns[start - 1].calls:  # a request that had to be completed
            start -= 1
        if any(mentions(one.user, value) for one in turns[start : turn + 1]):
            return Source(value, From.SAID)
        if value in choices(schema) or value == schema.get("default"):
            return Source(value, From.SCHEMA)
        earlier = [self.task.system or "", *(one.user for one in turns[:start])]
        if any(mentions(text, value) for text in earlier):
            return Source(value, From.EARLIER)
        for call in reversed(range(calls_made)):
            if found := _in_result(value, call, self.results[call]):
                return found
        described = mentions(str(schema.get("description", "")), value)
        return Source(value, From.SCHEMA if described else From.IMPLIED)

    def _schema(self, call: Call, place: Place) -> dict[str, Any]:
        return schema_of(self.tool(call.name), place)


def schema_of(tool: Tool, place: Place) -> dict[str, Any]:
    """The schema of the parameter in which a place lies."""
    schema = tool.parameters.get("properties", {}).get(place[0])
    return schema if isinstance(schema, dict) else {}


def choices(schema: Any) -> list[Any]:
    """The values that a schema lists."""
    if not isinstance(schema, dict):
        return []
    inner = [schema.get("items"), *schema.get("anyOf", [])]
    return [*schema.get("enum", []), *(one for part in inner for one in choices(part))]


def calls_of(task: Task) -> list[Call]:
    """A task's reference calls, in order."""
    return [call for turn in task.turns for call in turn.calls or []]


def with_calls(task: Task, calls: Sequence[Call]) -> Task:
    """The task with other calls, as many in each turn."""
    rest = iter(calls)
    turns = [
        t.model_copy(update={"calls": [next(rest) for _ in t.calls or []]}) for t in task.turns
    ]
    return task.model_copy(update={"turns": turns})


def failed(result: Result) -> bool:
    """Whether a call went wrong, also where a tool reports that instead of raising."""
    data = json_or_text(result.text) if '"error"' in result.text else None
    return result.fault is not None or (isinstance(data, dict) and bool(data.get("error")))


def _in_result(value: Value, call: int, result: str) -> Source | None:
    text = spell(value)
    decimals = len(text.partition(".")[2]) if isinstance(value, float) else 0
    for place, offered in offered_by(result).items():
        if text in ("0", "1") and place and "id" not in str(place[-1]).lower():
            continue  # too common to mean anything
        if spell(offered) == text:
            return Source(value, From.RESULT, call, place)
        if decimals and isinstance(offered, float) and round(offered, decimals) == value:
            return Source(value, From.RESULT, call, place, decimals)
    return None
