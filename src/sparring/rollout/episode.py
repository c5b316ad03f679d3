"""Plays one episode: the user speaks, the agent calls tools until it answers, turn by turn."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from sparring.chat.calls import MalformedCall, without_reasoning
from sparring.envs.effects import Effect
from sparring.envs.env import EnvFactory
from sparring.envs.replay import PreparedTask, prepare_task
from sparring.envs.session import Session, open_session
from sparring.errors import describe
from sparring.llm import NoReply
from sparring.rewards.checks import checks_hold, stray_calls
from sparring.rollout.agents import Agent
from sparring.rollout.deciding import Decision, action_before, recall
from sparring.rollout.settings import RolloutSettings
from sparring.rollout.simulated_user import SimulatedUser
from sparring.rollout.watching import as_reference_spells, note_values
from sparring.seeds import derive_seed, shuffled
from sparring.segments import Segment
from sparring.types import (
    Action,
    Call,
    Composites,
    Episode,
    Fault,
    LogEntry,
    Message,
    Origin,
    PlayedTurn,
    Result,
    Stop,
    Task,
    Tool,
    listed_tools,
)
from sparring.usercode import within

_SPENT = Result.error(Fault.TOOL_ERROR, "no calls are left. Answer now.")


@dataclass(frozen=True)
class RolloutRequest:
    """Asks for one rollout of a task."""

    ready: PreparedTask
    seed: int
    temperature: float
    tool_order: int | None = None  # seeds a shuffle of the tool list
    # If set, the episode ends after a failed turn, or after more stray calls in one than this.
    spare_calls: int | None = None
    hint: Callable[[Episode, Action], str] | None = None  # added to the result of a failed call
    constrained: bool = False  # calls are held to their schemas, so it cannot be trained on
    cascade: bool = False  # whether the model plays as that baseline
    prefix: Sequence[Segment] | None = None  # replies to repeat before sampling begins
    script: Sequence[LogEntry] = ()  # the same, where another model wrote them
    unit: int | None = None  # a cluster plays requests of one unit on one worker

    def advised(self, *tips: str) -> Self:
        """A copy whose prompt has further tips."""
        return replace(self, ready=replace(self.ready, tips=(*self.ready.tips, *tips)))


@dataclass(frozen=True)
class EpisodeRunner:
    """Plays an episode between an agent and a fresh environment, within the limits."""

    env_factory: EnvFactory
    limits: RolloutSettings
    timeout: float
    user: SimulatedUser | None = None
    composites: Composites = field(default_factory=dict)
    most_calls: int | None = None  # in a turn; further ones are answered with an error
    system: str = ""  # the prompt of tasks that have none of their own
    official: bool = False  # whether a benchmark's own rule decides what passes

    async def prepare(self, task: Task, place: str) -> PreparedTask:
        """The task with its tools and its replayed reference. Raises InputError."""
        return await prepare_task(self.env_factory, task, place, self.timeout)

    async def play(
        self, request: RolloutRequest, make_agent: Callable[[Sequence[Tool]], Agent]
    ) -> Episode:
        """Play one episode, unscored. A failure of the environment becomes its `error`."""
        task, tool_order = request.ready.task, request.tool_order
        episode = Episode(task, reference=request.ready.reference, composites=self.composites)
        episode.origin = Origin.BASE if request.prefix is None else Origin.CONTINUATION
        episode.tips, episode.official = list(request.ready.tips), self.official

        def begin(tools: Sequence[Tool]) -> Agent:
            agent = make_agent(tools)
            episode.messages, episode.segments = agent.messages, agent.segments
            agent.script, agent.constrained = request.script, request.constrained
            agent.advise(episode.tips)
            if task.system is not None:
                agent.add(Message("system", task.system))
            return agent

        try:
            if task.log and task.decision is not None:
                agent = begin(shuffled(request.ready.tools, tool_order))
                await self._decide(agent, episode, request.ready, task.log, task.decision)
                return episode
            async with open_session(self.env_factory, task, self.timeout) as session:
                tools = shuffled(session.tools, tool_order)
                agent = begin(tools)
                for index in range(len(task.turns)):
                    if (
                        request.spare_calls is not None
                        and index
                        and not checks_hold(episode, index - 1)
                    ):
                        episode.stop = Stop.OFF_COURSE
                        break
                    agent.offer(listed_tools(tools, task, index))
                    episode.stop = await self._play_turn(
                        agent, session.in_turn(index), episode, request
                    )
                    solved = episode.reference[index].actions if episode.reference else []
                    self._note_values(episode, tools, next(reversed(solved), None))
                    if episode.stop != Stop.TIMEOUT:  # the hung tool may still be changing it
                        episode.turns[-1].state = await session.state()
                    if episode.stop != Stop.DONE:
                        break
        except NoReply as error:
            episode.stop, episode.error = Stop.ENV_ERROR, str(error)
        except Exception as error:
            episode.stop = Stop.ENV_ERROR
            episode.error = f"the environment failed ({describe(error)})"
        return episode

    async def respond(
        self,
        agent: Agent,
        played: PlayedTurn,
        act: Callable[[Sequence[Call]], Awaitable[list[Action]]],
        off_course: Callable[[], bool] = lambda: False,
        hint: Callable[[Action], str] | None = None,
    ) -> Stop:
        """Let the agent reply, and `act` on its calls, until the turn is closed."""
        played.answer = None
        for _ in range(self.limits.max_replies_per_turn):
            try:
                reply = await agent.respond()
            except MalformedCall as error:  # none of the reply's calls runs
                actions = [Action(None, Result.error(Fault.MALFORMED, str(error)))]
            else:
                if isinstance(reply, Stop):
                    return reply
                if not reply:
                    played.answer = without_reasoning(agent.messages[-1].content)
                    return Stop.DONE
                actions = await act(reply)
            played.actions += actions
            for action in actions:
                advice = hint(action) if hint and action.result.fault else ""
                agent.add(Message("tool", action.result.text + advice))
            if actions[-1].result.fault == Fault.TIMEOUT:
                return Stop.TIMEOUT
            if played.is_over:
                played.answer = ""
                return Stop.DONE
            if off_course():
                return Stop.OFF_COURSE
        return Stop.REPLY_LIMIT

    async def _decide(
        self,
        agent: Agent,
        episode: Episode,
        ready: PreparedTask,
        log: Sequence[LogEntry],
        place: int,
    ) -> None:
        recall(agent, log[:place])
        episode.turns.append(played := PlayedTurn(first_message=len(agent.messages)))
        decision = Decision(log, place, ready, played)
        episode.stop = await self.respond(agent, played, decision.act, decision.is_lost)
        self._note_values(episode, ready.tools, action_before(log, place))

    def _note_values(
        self, episode: Episode, tools: Sequence[Tool], reported: Action | None
    ) -> None:
        if not self.official:
            system = self.system if episode.task.system is None else ""
            note_values(episode, [system, *(tool.model_dump_json() for tool in tools)], reported)

    async def _play_turn(
        self, agent: Agent, session: Session, episode: Episode, request: RolloutRequest
    ) -> Stop:
        def off_course() -> bool:
            return request.spare_calls is not None and stray_calls(episode) > request.spare_calls

        turn = episode.task.turns[len(episode.turns)]
        text: str | None = request.ready.words(len(episode.turns))
        episode.turns.append(played := PlayedTurn(first_message=len(agent.messages)))
        said, act = 0, partial(self.act, session, played, turn.calls)
        hint = partial(request.hint, episode) if request.hint else None
        while text is not None:
            agent.add(Message("user", text))
            stop = await self.respond(agent, played, act, off_course, hint)
            said += 1
            if stop != Stop.DONE or played.is_over:
                return stop
            if not (turn.goal and self.user):
                text = await within(self.timeout, session.env.next_message(played.answer or ""))
            elif said < self.user.max_messages:
                seed = derive_seed(request.seed, "user", len(agent.messages))
                text = await self.user.next_message(turn.goal, agent.messages, seed)
            else:
                break
        return Stop.DONE

    async def act(
        self,
        session: Session,
        played: PlayedTurn,
        reference: Sequence[Call] | None,
        calls: Sequence[Call],
    ) -> list[Action]:
        """Run one reply's calls, watching those that the turn's `reference` does not make."""
        actions: list[Action] = []
        for number, call in enumerate(calls, sum(bool(one.call) for one in played.actions)):
            if reference and not self.official:
                call = as_reference_spells(call, reference, session.tools)
            done = [one.call for one in (*played.actions, *actions) if not one.result.fault]
            if self.most_calls is not None and number >= self.most_calls:
                actions.append(Action(call, _SPENT))
            elif reference is None or done.count(call) < reference.count(call):
                actions.append(await session.act(call))
            else:
                actions.append(await self._act_astray(session, call, played))
            if actions[-1].result.fault == Fault.TIMEOUT or actions[-1].result.final:
                break
        return actions

    async def _act_astray(self, session: Session, call: Call, played: PlayedTurn) -> Action:
        """Make a call that the reference does not, and note whether it wrote."""
        action, effect = await session.watch(call)
        played.stray_writes += [call.name] if effect != Effect.NONE else []
        played.unseen_writes += [call] if effect == Effect.UNSEEN else []
        return action
