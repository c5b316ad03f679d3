"""Joins the requests of one episode into a tree of conversations, and answers them."""

import time
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field

from jinja2 import TemplateError

from sparring.chat.calls import MalformedCall, without_reasoning
from sparring.chat.openai_format import ChatMessage, results_in_call_order
from sparring.chat.validity import first_fault
from sparring.envs.declared import argument_fault
from sparring.errors import describe
from sparring.jsontext import json_or_text
from sparring.openai_api.protocol import ChatRequest, Refusal
from sparring.openai_api.reply import Reply
from sparring.rollout.agents import Agent
from sparring.rollout.episode import RolloutRequest
from sparring.seeds import shuffled
from sparring.types import Action, Call, Episode, Fault, Message, Result, Stop, Tool

_Gist = tuple[str, str, list[str]]


class WholeReply(Reply):
    async def write(self) -> AsyncGenerator[str]:
        if self.content:
            yield self.content


@dataclass
class _Branch:
    agent: Agent
    said: list[_Gist] = field(default_factory=list)  # as the user's agent knows it


class EpisodeTree:
    """A request that continues a conversation keeps its sampled tokens. Any other begins a branch.

    A branch's history is only context, so whatever carries loss was sampled where it stands.
    """

    def __init__(
        self,
        episode: Episode,
        request: RolloutRequest,
        make_agent: Callable[[Sequence[Tool]], Agent],
        most_replies: int,
    ) -> None:
        self.episode, self.played = episode, episode.turns[0]
        self.first: ChatRequest | None = None
        self.has_slipped = False  # whether the policy's latest reply could not be used
        self._request, self._replies_left = request, most_replies
        self._agent, self._script = make_agent(request.ready.tools), list(request.script)
        self._branches: list[_Branch] = []  # those that a request may continue
        self._unanswered: dict[str | None, tuple[Call, Fault | None]] = {}
        self._answering, self._last_heard = 0, time.monotonic()

    @property
    def quiet_seconds(self) -> float:
        """For how long the user's code has not been waiting for the policy."""
        return 0.0 if self._answering else time.monotonic() - self._last_heard

    async def answer(self, request: ChatRequest) -> Reply:
        """Raises a Refusal past an episode's limits."""
        messages = results_in_call_order(request.messages)
        if self._replies_left <= 0:
            raise self._refusal(Stop.REPLY_LIMIT)
        branch, self._replies_left = self._branch_for(messages), self._replies_left - 1
        self.first = self.first or request
        branch.agent.offer(shuffled(request.listed, self._request.tool_order))
        branch.agent.asked, self._answering = request, self._answering + 1
        try:
            reply, is_faithful = await self._reply(branch.agent, request)
        except TemplateError as error:
            raise Refusal(400, f"the model's chat template refuses this: {error}") from None
        except Refusal:
            raise
        except Exception as error:  # the agent may swallow it, and must not be scored then
            self.episode.error = f"the model gave no reply ({describe(error)})"
            raise Refusal(400, self.episode.error) from None
        finally:
            self._answering, self._last_heard = self._answering - 1, time.monotonic()
        if is_faithful:
            branch.said.append(_gist(ChatMessage.model_validate(reply.message)))
            self._branches.append(branch)
        return reply

    def close(self) -> None:
        """Note the calls whose results the agent kept to itself."""
        for call, fault in self._unanswered.values():
            self.played.actions.append(Action(call, Result("", fault, final=True)))
            self.episode.messages.append(Message("tool", ""))

    def _branch_for(self, messages: Sequence[ChatMessage]) -> _Branch:
        """Take the longest conversation that these messages continue, and add what is new."""
        said = list(map(_gist, messages))
        fitting = [one for one in self._branches if one.said == said[: len(one.said)]]
        if fitting:
            self._branches.remove(branch := max(fitting, key=lambda one: len(one.said)))
        else:
            self.episode.branches += bool(self.first)
            branch = _Branch(self._agent.sibling())
            branch.agent.constrained = self._request.constrained
            branch.agent.advise(self.episode.tips)
        for message in messages[len(branch.said) :]:
            if message.role == "assistant":
                calls = [entry.call for entry in message.tool_calls or []]
                branch.agent.add_logged(message.content, calls)
            else:
                branch.agent.add(Message(message.role, message.content))
        if all(message.role == "system" for message in messages):  # templates need a user
            branch.agent.add(Message("user", ""))
        branch.said = said
        self._note_news(messages)
        return branch

    def _note_news(self, messages: Sequence[ChatMessage]) -> None:
        """The episode's own messages are for readers, who need no history twice."""
        replies = [place for place, message in enumerate(messages) if message.role == "assistant"]
        news = messages[replies[-1] + 1 :] if replies and self.first else messages
        for message in news:
            if message.role == "tool":
                call, fault = self._unanswered.pop(message.tool_call_id, (None, None))
                self.played.actions.append(Action(call, Result(message.content, fault)))
            self.episode.messages.append(Message(message.role, message.content))

    async def _reply(self, agent: Agent, request: ChatRequest) -> tuple[Reply, bool]:
        """The reply, and whether it tells all that the model wrote."""
        before, is_malformed = len(agent.messages), False
        agent.script, self._script = self._script[:1], self._script[1:]
        try:
            outcome = await agent.respond()
        except MalformedCall:
            outcome, is_malformed = [], True
        if isinstance(outcome, Stop) and len(agent.messages) == before:
            raise self._refusal(outcome)
        reply, written = WholeReply(request), agent.messages[-1]
        for segment in agent.segments[-1:]:
            self.episode.segments.append(segment)
            reply.prompt_tokens = len(segment.context)
            reply.completion_tokens = len(segment.completion)
        calls, end = [] if isinstance(outcome, Stop) else outcome, request.stop_in(written.content)
        reply.cut = isinstance(outcome, Stop)
        reply.settle(agent.call_format, written.content[:end], calls)
        self.episode.stop = outcome if isinstance(outcome, Stop) else Stop.DONE
        self.episode.messages.append(written)
        self.played.answer = None if reply.cut else without_reasoning(reply.content)
        faults = {key: (call, _fault(call, request)) for key, call in reply.calls.items()}
        self._unanswered.update(faults.items())
        has_faults = is_malformed or any(fault for _, fault in faults.values())
        self.has_slipped = has_faults or not _is_as_asked(reply)
        return reply, not reply.cut and end is None and len(calls) == len(reply.calls)

    def _refusal(self, stop: Stop) -> Refusal:
        self.episode.stop, self.played.answer, self.has_slipped = stop, None, True
        if stop == Stop.REPLY_LIMIT:
            return Refusal(400, "this episode has had all its replies.", "reply_limit")
        return Refusal(400, "the prompt is over the limit.", "context_length_exceeded")


def _gist(message: ChatMessage) -> _Gist:
    """What stays the same when a framework sends a message back."""
    text = message.content.strip() if message.role == "assistant" else message.content
    return message.role, text, [entry.call.key for entry in message.tool_calls or []]


def _fault(call: Call, request: ChatRequest) -> Fault | None:
    if not (tool := next((one for one in request.listed if one.name == call.name), None)):
        return Fault.UNKNOWN_TOOL
    return Fault.BAD_ARGUMENTS if argument_fault(tool, call) else None


def _is_as_asked(reply: Reply) -> bool:
    if reply.calls:
        return True
    if reply.cut or reply.request.must_call or not reply.content.strip():
        return False
    schema = reply.request.response_format.wanted
    return schema is None or first_fault(schema, json_or_text(reply.content)) is None
