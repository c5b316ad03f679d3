"""Replays a task's reference calls, which gives the results and states to compare with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sparring.envs.env import EnvFactory, Routed
from sparring.envs.session import Session, open_session
from sparring.errors import InputError, describe, suggest
from sparring.types import Action, Fault, PlayedTurn, Result, Task, Tool, Turn


class Reply(NamedTuple):
    """A reply that makes the next so many of its turn's calls."""

    thought: str
    calls: int


@dataclass(frozen=True)
class ReadyTask:
    """A task that is known to start. `reference` is None if its environment cannot replay."""

    task: Task
    place: str
    tools: Sequence[Tool]
    reference: list[PlayedTurn] | None
    fits: bool = True  # whether the reference is within an episode's limits
    replies: list[list[Reply]] | None = None  # for each turn; by default, one call in each
    opening: str = ""
    tips: tuple[str, ...] = ()
    writes: frozenset[str] = frozenset()  # the tools that its environment marks as writing

    def words(self, turn: int) -> str:
        """The message that begins a turn."""
        said = self.task.turns[turn].user
        return f"{self.opening}\n\n{said}" if self.opening and not turn else said


async def prepare_task(factory: EnvFactory, task: Task, place: str, timeout: float) -> ReadyTask:
    """Start the task's environment and replay its reference, or raise an InputError."""
    try:
        async with open_session(factory, task, timeout) as session:
            names = [tool.name for tool in session.tools]
            for call in (call for turn in task.turns for call in turn.calls or []):
                if call.name not in names:
                    raise InputError(f"unknown tool '{call.name}'. {suggest(call.name, names)}")
            ready = ReadyTask(task, place, session.tools, None, writes=session.env.writes)
            if task.log:  # it holds its own results, so no tool runs
                return replace(ready, reference=_as_logged(task))
            ready = replace(ready, opening=session.opening)
            if not session.env.replayable:
                return ready
            turns = list(task.turns)
            if turns[0].calls is None and isinstance(session.env, Routed):
                turns[0] = turns[0].model_copy(update={"calls": await session.env.route()})
            reference = [await _replay(session.in_turn(n), turn) for n, turn in enumerate(turns)]
            return replace(ready, reference=reference)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except Exception as error:
        raise InputError(
            f"{place}: the environment failed ({describe(error)}). "
            "Check that it can start, and that the task's 'state' fits it."
        ) from error


def _as_logged(task: Task) -> list[PlayedTurn]:
    results = (entry.content for entry in task.log or [] if entry.role == "tool")
    return [
        PlayedTurn(
            [Action(call, Result(next(results, ""))) for call in turn.calls or []], turn.reply or ""
        )
        for turn in task.turns
    ]


async def _replay(session: Session, turn: Turn) -> PlayedTurn:
    actions = []
    for call in turn.calls or []:
        actions.append(action := await session.act(call))
        if action.result.fault and not is_foreseen(action, turn):
            raise InputError(
                f"the reference call to '{call.name}' fails ({action.result.text}). "
                "Correct its arguments or the task's 'state', or list the tool in 'may_fail'."
            )
    played = PlayedTurn(actions, state=await session.state())
    words = turn.answer[0] if turn.answer else turn.reply or ", ".join(turn.reply_has or [])
    played.answer = "" if played.is_over else words or "Done."
    return played


def is_foreseen(action: Action, turn: Turn) -> bool:
    """Whether a call failed in a tool that the turn says may fail."""
    may_fail = action.call is not None and action.call.name in (turn.may_fail or [])
    return may_fail and action.result.fault == Fault.TOOL_ERROR
