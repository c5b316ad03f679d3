"""Splits a logged conversation into decisions: each assistant message, given the log before it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from sparring.envs.replay import PreparedTask, logged_turn
from sparring.types import Action, LogEntry, Turn


def decisions_of(ready: PreparedTask) -> list[PreparedTask]:
    """Make a task of each decision in a log. A task without a log is returned as it is."""
    task, decisions, user = ready.task, [], ""
    if task.log is None or task.decision is not None:
        return [ready]
    for place, entry in enumerate(task.log):
        user = entry.content if entry.role == "user" and entry.content else user
        if entry.is_decision:
            reply = None if entry.calls else entry.content
            turn = Turn(user=user or "-", calls=entry.calls, reply=reply)
            fields = {"id": f"{task.id}#{place}", "turns": [turn], "decision": place}
            reference = [logged_turn(task.log, place)]
            decisions.append(
                replace(ready, task=task.model_copy(update=fields), reference=reference)
            )
    return decisions


def count_decisions(tasks: Iterable[PreparedTask]) -> int:
    """How many tasks `decisions_of` makes of these."""
    logs = [ready.task.log if ready.task.decision is None else None for ready in tasks]
    return sum(sum(entry.is_decision for entry in log) if log else 1 for log in logs)


def open_actions(log: Sequence[LogEntry], place: int) -> list[Action]:
    """The logged calls and results from `place` until the user's next message."""
    rest = takewhile(lambda later: log[later].role != "user", range(place, len(log)))
    taught = (later for later in rest if log[later].is_decision)
    return [action for later in taught for action in logged_turn(log, later).actions]
