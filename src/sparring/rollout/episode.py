"""Plays one episode: the user speaks, the agent calls tools until it answers, turn by turn."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from sparring.chat.calls import MalformedCall, read_calls, without_reasoning
from sparring.chat.conversation import Conversation
from sparring.chat.template import ChatTemplate
from sparring.envs.env import EnvFactory
from sparring.envs.replay import ReadyTask
from sparring.envs.session import Session, open_session
from sparring.errors import describe
from sparring.rewards.checks import stray_calls, turn_passed
from sparring.rollout.settings import RolloutSettings
from sparring.seeds import shuffled
from sparring.types import Action, Episode, Fault, Message, PlayedTurn, Result, Segment, Stop

# Writes one reply, given the context's token ids and the most tokens it may use.
Agent = Callable[[tuple[int, ...], int], Awaitable[Segment]]


@dataclass(frozen=True)
class Attempt:
    """An episode to be played."""

    ready: ReadyTask
    seed: int
    temperature: float
    tool_order: int | None = None  # seeds a shuffle of the tool list
    # If set, the episode ends after a failed turn, or after more stray calls in one than this.
    spare_calls: int | None = None


@dataclass(frozen=True)
class Arena:
    """Everything about an episode but its task and its agent."""

    template: ChatTemplate
    env_factory: EnvFactory
    limits: RolloutSettings
    timeout: float

    async def play(self, attempt: Attempt, agent: Agent) -> Episode:
        """Play in a fresh environment."""
        ready, tool_order = attempt.ready, attempt.tool_order
        episode = Episode(ready.task, reference=ready.reference)
        try:
            async with open_session(self.env_factory, ready.task, self.timeout) as session:
                tools = session.tools if tool_order is None else shuffled(session.tools, tool_order)
                conversation = Conversation(self.template, tools)
                episode.messages, episode.segments = conversation.messages, conversation.segments
                for index, turn in enumerate(ready.task.turns):
                    if (
                        attempt.spare_calls is not None
                        and index
                        and not turn_passed(episode, index - 1)
                    ):
                        episode.stop = Stop.OFF_COURSE
                        break
                    conversation.add(Message("user", turn.user))
                    episode.turns.append(played := PlayedTurn())
                    episode.stop = await self._play_turn(
                        conversation, session, agent, episode, attempt.spare_calls
                    )
                    if episode.stop != Stop.TIMEOUT:  # the hung tool may still be changing it
                        played.state = await session.state()
                    if episode.stop != Stop.DONE:
                        break
        except Exception as error:
            episode.stop = Stop.ENV_ERROR
            episode.error = f"the environment failed ({describe(error)})"
        return episode

    async def _play_turn(
        self,
        conversation: Conversation,
        session: Session,
        agent: Agent,
        episode: Episode,
        spare_calls: int | None,
    ) -> Stop:
        limits, played = self.limits, episode.turns[-1]
        for _ in range(limits.max_replies_per_turn):
            context = conversation.context()
            room = limits.max_context_tokens - len(context)
            if room <= 0:
                return Stop.CONTEXT_LENGTH
            segment = await agent(context, min(room, limits.max_reply_tokens))
            reply = conversation.add_reply(segment)
            if segment.completion[-1] not in self.template.stop_ids:
                return Stop.CONTEXT_LENGTH if room <= limits.max_reply_tokens else Stop.REPLY_LENGTH
            actions = await self._act(session, reply)
            if not actions:
                played.answer = without_reasoning(reply)
                return Stop.DONE
            played.actions += actions
            for action in actions:
                conversation.add(Message("tool", action.result.text))
            if actions[-1].result.fault == Fault.TIMEOUT:
                return Stop.TIMEOUT
            if spare_calls is not None and stray_calls(episode) > spare_calls:
                return Stop.OFF_COURSE
        return Stop.REPLY_LIMIT

    async def _act(self, session: Session, reply: str) -> list[Action]:
        """Run a reply's calls in order. If any is malformed, none runs."""
        try:
            calls = read_calls(self.template.call_format, reply)
        except MalformedCall as error:
            return [Action(None, Result.error(Fault.MALFORMED, str(error)))]
        actions = []
        for call in calls:
            actions.append(await session.act(call))
            if actions[-1].result.fault == Fault.TIMEOUT:
                break
        return actions
