"""The agent's side of an episode: a model that writes tokens here, or one behind a URL."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from sparring.chat.calls import MalformedCall, read_calls
from sparring.chat.conversation import Conversation, History
from sparring.chat.grammar import Compiled
from sparring.chat.history import windowed
from sparring.chat.openai_format import call_entry
from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.chat.tips import advised
from sparring.openai_api.protocol import ChatRequest
from sparring.openai_api.reply import grammar_of
from sparring.remote.client import RemoteModel
from sparring.rollout.settings import RolloutSettings
from sparring.segments import Segment
from sparring.types import Call, LogEntry, Message, Stop, Tool

# Writes one reply, given the context's token ids, the most tokens it may use and its grammar.
Writer = Callable[[tuple[int, ...], int, Compiled | None], Awaitable[Segment]]


class Agent(History, ABC):
    """A conversation to which a model adds the replies."""

    script: Sequence[LogEntry] = ()  # another's replies, which it makes first
    constrained = False  # whether a local model's calls are held to their schemas
    asked: ChatRequest | None = None  # what the user's own agent wants of the next reply

    async def respond(self) -> list[Call] | Stop:
        """Make the script's next reply, or else its own."""
        if not self.script:
            return await self.reply()
        entry, self.script = self.script[0], self.script[1:]
        self.add_logged(entry.content, entry.calls)
        return entry.calls

    @abstractmethod
    async def reply(self) -> list[Call] | Stop:
        """Reply, and return the calls made or the limit met. May raise MalformedCall."""

    @abstractmethod
    def sibling(self) -> "Agent":
        """An agent for another conversation in the same episode."""


class ScriptedAgent(Agent):
    """Has nothing to say beyond its script, and so needs no model."""

    async def reply(self) -> Stop:
        return Stop.REPLY_LIMIT

    def sibling(self) -> Agent:
        return ScriptedAgent(self._tools)


class LocalAgent(Conversation, Agent):
    """Replies in exact token ids, which can be trained on."""

    def __init__(
        self, template: ChatTemplate, limits: RolloutSettings, write: Writer, tools: Sequence[Tool]
    ) -> None:
        super().__init__(template, tools)
        self._limits = limits
        self._write = write

    async def reply(self) -> list[Call] | Stop:
        context, longest, asked = self.context(), self._limits.max_reply_tokens, self.asked
        longest = min(longest, (asked and asked.most_tokens) or longest)
        room = self._limits.max_context_tokens - len(context)
        if room <= 0:
            return Stop.CONTEXT_LENGTH
        segment = await self._write(context, min(room, longest), self._grammar())
        if asked and asked.stop and (stopped := self._up_to_a_stop(segment, asked)):
            self.add_reply(stopped)
            return []
        reply = self.add_reply(segment)
        if segment.completion[-1] not in self._template.stop_ids:
            return Stop.CONTEXT_LENGTH if room <= longest else Stop.REPLY_LENGTH
        return read_calls(self.call_format, reply)

    def sibling(self) -> Agent:
        return LocalAgent(self._template, self._limits, self._write, self._tools)

    def _grammar(self) -> Compiled | None:
        if self.constrained and self.asked:
            return grammar_of(self.asked, self._template)
        is_held = self.constrained and self._template.constrains
        return self._template.grammars.calls(self._tools) if is_held else None

    def _up_to_a_stop(self, segment: Segment, asked: ChatRequest) -> Segment | None:
        """Nobody sees the tokens after a `stop` text, so they earn nothing."""
        for end in range(1, len(segment.completion) + 1):
            if asked.stop_in(self._template.read(segment.completion[:end])[0]) is not None:
                logprobs = segment.logprobs and segment.logprobs[:end]
                return Segment(segment.context, segment.completion[:end], logprobs)
        return None


class RemoteAgent(Agent):
    """Uses the server's own tool calling. Its calls are recorded in the compact format."""

    def __init__(
        self,
        model: RemoteModel,
        chat: ChatSettings,
        seed: int,
        temperature: float,
        tools: Sequence[Tool],
    ) -> None:
        system, self._chat = chat.system, chat
        super().__init__(tools)
        self._model, self._seed, self._temperature = model, seed, temperature
        self._sent: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
        self._unanswered: list[str] = []

    def add(self, message: Message) -> None:
        self.messages.append(message)
        entry = {"role": message.role, "content": message.content}
        if message.role == "system":
            self._sent = [entry]
        elif message.role == "user":
            self._sent.append(entry | {"content": advised(message.content, self._tips)})
            self._tips = ()
        elif self._unanswered:
            self._sent.append(entry | {"tool_call_id": self._unanswered.pop(0)})
        else:  # the complaint about a malformed call
            self._sent.append(entry | {"role": "user"})

    def add_logged(self, text: str, calls: Sequence[Call]) -> None:
        self._unanswered = [f"call_{len(self._sent)}_{number}" for number in range(len(calls))]
        listed = {"tool_calls": list(map(call_entry, calls, self._unanswered))} if calls else {}
        self._said(self._written(text, calls), {"content": text} | listed)

    async def reply(self) -> list[Call] | Stop:
        sent = windowed(self._sent, [entry["role"] for entry in self._sent], self._chat.history)
        schema = self.asked.response_format.wanted if self.asked else None
        reply = await self._model.reply(
            sent, self._tools, seed=self._seed, temperature=self._temperature, schema=schema
        )
        listed = reply.entry.get("tool_calls") or []
        if (calls := reply.calls) is None:
            # Servers refuse a history that holds broken calls, so these go back as text.
            text = "\n".join([reply.text, *(str(entry.get("function")) for entry in listed)])
            self._said(text.strip(), {"content": text.strip()})
            if reply.cut:
                return Stop.REPLY_LENGTH
            raise MalformedCall("give each call a name and a JSON object of arguments.")
        self._unanswered = [entry.setdefault("id", f"call_{n}") for n, entry in enumerate(listed)]
        own = {"content": reply.text} | ({"tool_calls": listed} if listed else {})
        self._said(self._written(reply.text, calls), own)
        return Stop.REPLY_LENGTH if reply.cut else calls

    def sibling(self) -> Agent:
        return RemoteAgent(self._model, self._chat, self._seed, self._temperature, self._tools)

    def _said(self, text: str, sent: dict[str, Any]) -> None:
        self.messages.append(Message("assistant", text))
        self._sent.append({"role": "assistant"} | sent)
