"""Logged conversations, replayed in the sandbox before anything learns from them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from sparring.data.logs import Logged
from sparring.data.pairing import reports_error
from sparring.envs.env import NOT_SENT, EnvFactory
from sparring.envs.replay import PreparedTask
from sparring.envs.session import open_session
from sparring.errors import InputError, describe
from sparring.jsontext import parse_json
from sparring.types import Action, Fault, PlayedTurn, Result


async def replay_trajectory(
    factory: EnvFactory, logged: Logged, place: str, timeout: float
) -> PreparedTask:
    """Replay a log for the sandbox's own results, or raise an InputError if they differ.

    A call may fail, if it failed in the log too: what follows it is a recovery.
    """
    task, results = logged.task, (action.result for action in logged.actions)
    if len(logged.actions) != sum(len(turn.calls or []) for turn in task.turns):
        raise InputError(f"{place}: a call has no result.")
    played = []
    try:
        async with open_session(factory, task, timeout) as session:
            for turn in task.turns:
                actions = []
                for call, wanted in zip(turn.calls or [], results, strict=False):
                    actions.append(await session.act(call))
                    _require_same(actions[-1], wanted, call.name)
                if not (turn.reply or "").strip() and not PlayedTurn(actions).is_over:
                    raise InputError("a turn has no closing reply.")
                played.append(PlayedTurn(actions, turn.reply or "", await session.state()))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except Exception as error:
        raise InputError(f"{place}: the environment failed ({describe(error)}).") from None
    opening, (first, *others) = session.opening, task.turns
    if opening:  # a log has it as part of the first message
        first = first.model_copy(update={"user": first.user.removeprefix(f"{opening}\n\n")})
        task = task.model_copy(update={"turns": [first, *others]})
    ready = PreparedTask(task, place, session.tools, played, opening=opening)
    return replace(ready, replies=logged.replies, untaught=logged.untaught)


def _require_same(action: Action, logged: Result, tool: str) -> None:
    if (result := action.result) == NOT_SENT:
        return
    # Another system words its errors differently.
    both_fail = result.fault and (
        reports_error(logged.text) or result.text.endswith(f": {logged.text.strip()}")
    )
    if result.fault == Fault.TIMEOUT or not (both_fail or _data(result) == _data(logged)):
        raise InputError(
            f"'{tool}' gives {result.text!r:.80}, but the log has {logged.text!r:.80}."
        )


def _data(result: Result) -> Any:
    with suppress(ValueError):
        return parse_json(result.text)
    return result.text.strip()
