"""Writes a call's arguments in the order in which the user says their values.

A model that copies from left to right need only name the next value's parameter. In any other
order it must first decide which parameters occur at all, and often names one that does not.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sparring.envs.replay import PreparedTask
from sparring.rollout.logs import with_log
from sparring.types import Call, LogEntry

_QUOTED = 0.9


def is_quoting(tasks: Sequence[PreparedTask]) -> bool:
    """Whether nearly all arguments are copied from the user's latest message."""
    found = [
        _place(value, turn.user) is not None
        for ready in tasks
        for turn in ready.task.turns
        for call in turn.calls or []
        for value in call.arguments.values()
    ]
    return bool(found) and sum(found) >= _QUOTED * len(found)


def in_spoken_order(ready: PreparedTask) -> PreparedTask:
    """An equal task: the order of arguments counts in no check."""
    if ready.task.log:
        return with_log(ready, list(_reordered(ready.task.log)))
    reference = ready.reference and [
        replace(
            played,
            actions=[
                replace(a, call=a.call and _ordered(a.call, turn.user)) for a in played.actions
            ],
        )
        for turn, played in zip(ready.task.turns, ready.reference, strict=True)
    ]
    return replace(ready, reference=reference)


def _reordered(log: Sequence[LogEntry]) -> Iterator[LogEntry]:
    said = ""
    for entry in log:
        said = entry.content if entry.role == "user" else said
        calls = [_ordered(call, said) for call in entry.calls]
        yield entry.model_copy(update={"calls": calls}) if calls else entry


def _ordered(call: Call, said: str) -> Call:
    def rank(item: tuple[str, object]) -> int:
        return len(said) if (place := _place(item[1], said)) is None else place

    return Call(name=call.name, arguments=dict(sorted(call.arguments.items(), key=rank)))


def _place(value: object, said: str) -> int | None:
    """As whole words if it can be: "one" is in "someone" too."""
    text, said = str(value).lower(), said.lower()
    if text not in said:
        return None
    whole = re.search(rf"(?<!\w){re.escape(text)}(?!\w)", said)
    return whole.start() if whole else said.index(text)
