"""Replays a task's reference calls, which gives the results and states to compare with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile, zip_longest

from sparring.envs.effects import Effect
from sparring.envs.env import NOT_SENT, EnvFactory, Routed, only_reads
from sparring.envs.session import Session, open_session
from sparring.errors import InputError, describe, suggest
from sparring.rewards.evidence import actions_in, coverage
from sparring.types import Action, LogEntry, PlayedTurn, ReplyShape, Result, Task, Tool, Turn


@dataclass(frozen=True)
class PreparedTask:
    """A task with its tools and its replayed `reference`, which is None if it cannot replay."""

    task: Task
    place: str
    tools: Sequence[Tool]
    reference: list[PlayedTurn] | None
    fits: bool = True  # whether the reference is within an episode's limits
    replies: list[list[ReplyShape]] | None = None  # for each turn; by default, one call in each
    opening: str = ""
    tips: tuple[str, ...] = ()
    writes: frozenset[str] = frozenset()  # the tools that are not known to only read
    untaught: frozenset[int] = frozenset()  # the numbers of the replies that are only context

    @property
    def is_partial(self) -> bool:
        """Whether a call of the reference was held back, so that its results are not known."""
        return any(action.result == NOT_SENT for action in actions_in(self.reference or []))

    @property
    def recall(self) -> float | None:
        """The share of the task's evidence that its reference finds, where it has both."""
        actions = actions_in(self.reference or [])
        return coverage(self.task.evidence, actions) if actions else None

    def words(self, turn: int) -> str:
        """The user message that opens a turn, after any first observation."""
        said = self.task.turns[turn].user
        return f"{self.opening}\n\n{said}" if self.opening and not turn else said


async def prepare_task(factory: EnvFactory, task: Task, place: str, timeout: float) -> PreparedTask:
    """Start the task's environment and replay its reference, or raise an InputError."""
    try:
        async with open_session(factory, task, timeout) as session:
            tools = _tools_of(task, session.tools)
            reads = {tool.name for tool in session.tools if only_reads(session.env, tool.name)}
            writes = frozenset(tool.name for tool in tools) - reads
            ready = PreparedTask(task, place, tools, None, writes=writes)
            if task.log:  # it holds its own results, so no tool runs
                return replace(ready, reference=_as_logged(task, task.log))
            ready = replace(ready, opening=session.opening)
            if not session.env.replayable:
                return ready
            turns = list(task.turns)
            if turns[0].calls is None and isinstance(session.env, Routed):
                turns[0] = turns[0].model_copy(update={"calls": await session.env.route()})
            reference = [  # a route is never required, so what it writes does not matter
                await _replay(session.in_turn(n), turn, watch=turn is task.turns[n])
                for n, turn in enumerate(turns)
            ]
            return replace(ready, reference=reference)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except Exception as error:
        raise InputError(
            f"{place}: the environment failed ({describe(error)}). "
            "Check that it can start, and that the task's 'state' fits it."
        ) from error


def logged_turn(log: Sequence[LogEntry], place: int) -> PlayedTurn:
    """The logged reply at `place`, as a played turn that its calls close."""
    entry = log[place]
    results = takewhile(lambda later: later.role == "tool", log[place + 1 :])
    actions = [
        Action(call, Result(result.content if result else "", final=True))
        for call, result in zip_longest(entry.calls, results)
        if call
    ]
    return PlayedTurn(actions, "" if actions else entry.content)


def _tools_of(task: Task, known: Sequence[Tool]) -> Sequence[Tool]:
    """The tools to offer. A log gets those that it lists, and any other that it calls."""
    if task.log:
        calls = [call for entry in task.log if entry.is_decision for call in entry.calls]
    else:
        calls = [call for turn in task.turns for call in turn.calls or []]
    by_name = {tool.name: tool for tool in known}
    offered = {tool.name: tool for tool in (task.log and task.offered) or []}
    for name in (call.name for call in calls if call.name not in offered):
        if name not in by_name:
            raise InputError(f"unknown tool '{name}'. {suggest(name, by_name)}")
        offered[name] = by_name[name]
    return list(offered.values()) if task.log and task.offered else known


def _as_logged(task: Task, log: Sequence[LogEntry]) -> list[PlayedTurn]:
    calling = (place for place, entry in enumerate(log) if entry.calls)
    texts = (one.result.text for place in calling for one in logged_turn(log, place).actions)
    return [
        PlayedTurn(
            [Action(call, Result(next(texts, ""))) for call in turn.calls or []], turn.reply or ""
        )
        for turn in task.turns
    ]


async def _replay(session: Session, turn: Turn, *, watch: bool) -> PlayedTurn:
    played = PlayedTurn()
    for call in turn.calls or []:
        action, effect = await session.watch(call) if watch else (await session.act(call), None)
        if action.result.fault and not turn.foresees(action):
            raise InputError(
                f"the reference call to '{call.name}' fails ({action.result.text}). "
                "Correct its arguments or the task's 'state', or list the tool in 'may_fail'."
            )
        played.actions.append(action)
        played.unseen_writes += [call] if effect == Effect.UNSEEN else []
    played.state = await session.state()
    words = turn.answer[0] if turn.answer else turn.reply or ", ".join(turn.reply_has or [])
    played.answer = "" if played.is_over else words or "Done."
    return played
