"""Why a turn failed."""

from enum import StrEnum

from sparring.rewards.checks import calls_hold, state_holds, turn_passed, wrote_unasked
from sparring.rewards.composites import turn_calls
from sparring.types import Episode


class Miss(StrEnum):
    """The kinds of failure. A failed turn gets the first that applies."""

    NOT_REACHED = "not_reached"
    UNASKED_WRITE = "unasked_write"
    MALFORMED_CALL = "malformed_call"
    NEEDLESS_CALL = "needless_call"
    NO_CALL = "no_call"
    WRONG_TOOL = "wrong_tool"
    MISSING_CALL = "missing_call"
    INVENTED_VALUE = "invented_value"
    WRONG_ARGUMENTS = "wrong_arguments"
    UNFINISHED = "unfinished"
    UNREPORTED_RESULT = "unreported_result"
    WRONG_STATE = "wrong_state"
    WRONG_REPLY = "wrong_reply"


def misses_in(episode: Episode) -> list[Miss]:
    """The kind of each failed turn."""
    failed = (n for n in range(len(episode.task.turns)) if not turn_passed(episode, n))
    return [_miss(episode, index) for index in failed]


def _miss(episode: Episode, index: int) -> Miss:
    if index >= len(episode.turns):
        return Miss.NOT_REACHED
    turn, played = episode.task.turns[index], episode.turns[index]
    if played.actions and not calls_hold(episode, index):
        return _miss_in_calls(episode, index)
    if played.answer is None:
        return Miss.UNFINISHED
    if turn.calls and not played.actions:
        return Miss.NO_CALL
    if played.invented:
        return Miss.INVENTED_VALUE
    if played.unreported:
        return Miss.UNREPORTED_RESULT
    is_reached = not turn.expect or state_holds(turn.expect, played.state)
    return Miss.WRONG_REPLY if is_reached else Miss.WRONG_STATE


def _miss_in_calls(episode: Episode, index: int) -> Miss:
    turn, played = episode.task.turns[index], episode.turns[index]
    wanted, made = ([call.name for call in calls] for calls in turn_calls(episode, index))
    if wrote_unasked(episode, index):
        return Miss.UNASKED_WRITE
    if not made:
        return Miss.MALFORMED_CALL
    if not wanted:
        return Miss.NEEDLESS_CALL
    if any(made.count(name) < wanted.count(name) for name in wanted):
        return Miss.MISSING_CALL if set(made) <= set(wanted) else Miss.WRONG_TOOL
    if played.invented_arguments:
        return Miss.INVENTED_VALUE
    is_astray = any(action.call not in (turn.calls or []) for action in played.actions)
    return Miss.WRONG_ARGUMENTS if is_astray else Miss.WRONG_STATE
