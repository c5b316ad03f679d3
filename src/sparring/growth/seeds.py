"""A solved task as the log of its reference, so that it can be grown as logs are."""

from itertools import islice

from sparring.envs.replay import PreparedTask
from sparring.rollout.logs import with_log
from sparring.types import LogEntry, ReplyShape


def can_grow(ready: PreparedTask) -> bool:
    """An answer is a fact about its question, and a game's moves hang on a world not shown."""
    is_game = bool(ready.opening) or any(played.is_over for played in ready.reference or [])
    return not (is_game or any(turn.answer or turn.new_tools for turn in ready.task.turns))


def as_logged(ready: PreparedTask) -> PreparedTask:
    """The task with a log. It is unchanged if it has one, or if new values would falsify it."""
    task, reference = ready.task, ready.reference
    if task.log or not reference or not can_grow(ready):
        return ready
    log: list[LogEntry] = []

    def reply(entry: LogEntry, *, is_slip: bool = False) -> None:
        is_context = is_slip or sum(one.role == "assistant" for one in log) in ready.untaught
        log.append(entry.model_copy(update={"weight": 0}) if is_context else entry)

    for index, played in enumerate(reference):
        log.append(LogEntry(role="user", content=ready.words(index)))
        remaining, one_by_one = iter(played.actions), [ReplyShape("", 1)] * len(played.actions)
        for shape in ready.replies[index] if ready.replies else one_by_one:
            actions = list(islice(remaining, shape.calls))
            calls = [action.call for action in actions if action.call]
            entry = LogEntry(role="assistant", content=shape.thought, calls=calls)
            reply(entry, is_slip=any(action.is_slip for action in actions))
            log += [LogEntry(role="tool", content=action.result.text) for action in actions]
        reply(LogEntry(role="assistant", content=played.answer or ""))
    return with_log(ready, log)
