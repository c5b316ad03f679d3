"""A played episode as a log, which any model can be taught from or continue."""

from dataclasses import replace
from itertools import takewhile
from typing import Literal

from sparring.chat.calls import CallFormat, before_calls
from sparring.envs.replay import PreparedTask
from sparring.types import Episode, LogEntry


def log_of(episode: Episode, call_format: CallFormat) -> list[LogEntry]:
    """Its messages, whose calls were written in that format. A slip is only context."""
    remaining = (action for turn in episode.turns for action in turn.actions)
    log = []
    for place, message in enumerate(episode.messages):
        if message.role == "system":
            continue
        results = takewhile(lambda later: later.role == "tool", episode.messages[place + 1 :])
        actions = [next(remaining) for _ in results] if message.role == "assistant" else []
        calls = [action.call for action in actions if action.call]
        text = before_calls(call_format, message.content).strip() if calls else message.content
        weight: Literal[0] | None = 0 if any(action.is_slip for action in actions) else None
        log.append(LogEntry(role=message.role, content=text, calls=calls, weight=weight))
    return log


def with_log(ready: PreparedTask, log: list[LogEntry]) -> PreparedTask:
    """The task with this log as what `demonstrate` writes out."""
    return replace(ready, task=ready.task.model_copy(update={"log": log}))


def first_failure(episode: Episode) -> int | None:
    """How many replies there were up to and with the first whose call failed."""
    results = (action.result for turn in episode.turns for action in turn.actions)
    replies = 0
    for message in episode.messages:
        replies += message.role == "assistant"
        if message.role == "tool" and next(results).failed:
            return replies
    return None
