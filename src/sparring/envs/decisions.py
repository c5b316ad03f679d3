"""A logged conversation as its decisions: each assistant message, given the log before it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile, zip_longest

from sparring.envs.replay import ReadyTask
from sparring.types import Action, LogEntry, PlayedTurn, Result, Turn


def decisions_of(ready: ReadyTask) -> list[ReadyTask]:
    """A task for each decision of a log. Any other task is played whole, and is returned alone."""
    task, decisions, user = ready.task, [], ""
    if task.log is None or task.decision is not None:
        return [ready]
    for place, entry in enumerate(task.log):
        user = entry.content if entry.role == "user" and entry.content else user
        if entry.role == "assistant":
            reply = None if entry.calls else entry.content
            turn = Turn(user=user or "-", calls=entry.calls, reply=reply)
            fields = {"id": f"{task.id}#{place}", "turns": [turn], "decision": place}
            reference = [logged_turn(task.log, place)]
            decisions.append(
                replace(ready, task=task.model_copy(update=fields), reference=reference)
            )
    return decisions


def count_decisions(tasks: Iterable[ReadyTask]) -> int:
    """How many tasks `decisions_of` makes of these."""
    logs = [ready.task.log if ready.task.decision is None else None for ready in tasks]
    return sum(sum(entry.role == "assistant" for entry in log) if log else 1 for log in logs)


def logged_turn(log: Sequence[LogEntry], place: int) -> PlayedTurn:
    """What the logged assistant did there. Calls close it: the next decision follows them."""
    entry = log[place]
    results = takewhile(lambda later: later.role == "tool", log[place + 1 :])
    actions = [
        Action(call, Result(result.content if result else "", final=True))
        for call, result in zip_longest(entry.calls, results)
        if call
    ]
    return PlayedTurn(actions, "" if actions else entry.content)


def open_actions(log: Sequence[LogEntry], place: int) -> list[Action]:
    """The logged calls from there until the user speaks again, with their results."""
    rest = takewhile(lambda later: log[later].role != "user", range(place, len(log)))
    return [action for later in rest for action in logged_turn(log, later).actions]
