"""A task with the results of its calls, and where each argument came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from sparring.data.pairing import reports_error
from sparring.methods.curriculum.values import (
    Place,
    Value,
    is_value,
    leaves,
    mentions,
    offered_by,
    spell,
)
from sparring.types import Action, Call, LogEntry, Result, State, Task, Tool, Turn


class Rejected(Exception):
    """Abandons a draft. Rejections are counted by `reason`."""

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
    held: State = field(default_factory=dict)  # the tools' real state, with their own defaults

    @cached_property
    def log(self) -> list[LogEntry]:
        """The conversation, with one call in each reply."""
        log, results = [], iter(self.results)
        for turn in self.task.turns:
            log.append(LogEntry(role="user", content=turn.user))
            for call in turn.calls or []:
                log.append(LogEntry(role="assistant", calls=[call]))
                log.append(LogEntry(role="tool", content=next(results)))
            log.append(LogEntry(role="assistant", content=turn.reply or "Done."))
        return log

    @cached_property
    def failures(self) -> list[bool]:
        """Whether each call ended in an error."""
        return list(map(reports_error, self.results))

    @cached_property
    def calls(self) -> list[Call]:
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
                place: self.source(leaf, self.turn_of[index], index, self.schema(call.name, place))
                for place, leaf in leaves(call.arguments)
                if is_value(leaf)
            }
            for index, call in enumerate(self.calls)
        ]

    @property
    def all_sources(self) -> list[Source]:
        return [source for sources in self.sources for source in sources.values()]

    def tool(self, name: str) -> Tool:
        return next(tool for tool in self.tools if tool.name == name)

    def source(self, value: Value, turn: int, calls_made: int, schema: dict[str, Any]) -> Source:
        """Find where the agent can get a value that it needs in `turn`, after `calls_made`."""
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

    def schema(self, tool: str, place: Place) -> dict[str, Any]:
        """The schema of the tool's parameter in which `place` lies."""
        schema = self.tool(tool).parameters.get("properties", {}).get(place[0])
        return schema if isinstance(schema, dict) else {}


def choices(schema: Any) -> list[Any]:
    """A schema's `enum` values, including those under `items` and `anyOf`."""
    if not isinstance(schema, dict):
        return []
    inner = [schema.get("items"), *schema.get("anyOf", [])]
    return [*schema.get("enum", []), *(one for part in inner for one in choices(part))]


def is_foreseen(task: Task, call: Call, result: Result) -> bool:
    """Whether a call failed in a way that its task is about."""
    return any(turn.foresees(Action(call, result)) for turn in task.turns)


def calls_of(task: Task) -> list[Call]:
    return [call for turn in task.turns for call in turn.calls or []]


def with_calls(task: Task, calls: Sequence[Call]) -> Task:
    """The task with other calls, as many in each turn."""
    rest = iter(calls)
    return with_field(task, "calls", [[next(rest) for _ in t.calls or []] for t in task.turns])


def with_field(task: Task, name: str, values: Sequence[object]) -> Task:
    """Copy a task, setting one field of each turn to the matching value."""
    pairs = zip(task.turns, values, strict=True)
    return task.model_copy(update={"turns": [t.model_copy(update={name: v}) for t, v in pairs]})


def user_text(turns: Sequence[Turn]) -> str:
    return " ".join(turn.user for turn in turns)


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
