"""The agent's side of an episode: a model that writes tokens here, or one behind a URL."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from pydantic import ValidationError

from sparring.chat.calls import MalformedCall, read_calls, with_calls, within_limit
from sparring.chat.compact import CompactFormat
from sparring.chat.conversation import Conversation
from sparring.chat.history import windowed
from sparring.chat.openai_format import ToolCall, call_entry
from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.chat.tips import advised
from sparring.remote.client import RemoteModel
from sparring.rollout.settings import RolloutSettings
from sparring.types import Call, Message, Segment, Stop, Tool

# Writes one reply, given the context's token ids and the most tokens it may use.
Writer = Callable[[tuple[int, ...], int], Awaitable[Segment]]


class Speaker(Protocol):
    """Keeps a conversation, and adds the agent's replies to it."""

    messages: list[Message]
    segments: list[Segment]

    def add(self, message: Message) -> None:
        """Append what the user or a tool said."""

    def add_logged(self, text: str, calls: Sequence[Call]) -> None:
        """Append a reply from a log, as if the agent had written it."""

    def offer(self, tools: Sequence[Tool]) -> None:
        """List these tools from now on."""

    def advise(self, tips: Sequence[str]) -> None:
        """Show these tips after the user's first words, which are still to come."""

    async def speak(self) -> list[Call] | Stop:
        """Reply, and return the calls made or the limit met. May raise MalformedCall."""


class LocalSpeaker(Conversation):
    """Replies in exact token ids, which can be trained on."""

    def __init__(
        self, template: ChatTemplate, limits: RolloutSettings, write: Writer, tools: Sequence[Tool]
    ) -> None:
        super().__init__(template, tools)
        self._limits = limits
        self._write = write

    async def speak(self) -> list[Call] | Stop:
        context, longest = self.context(), self._limits.max_reply_tokens
        room = self._limits.max_context_tokens - len(context)
        if room <= 0:
            return Stop.CONTEXT_LENGTH
        segment = await self._write(context, min(room, longest))
        reply = self.add_reply(segment)
        if segment.completion[-1] not in self._template.stop_ids:
            return Stop.CONTEXT_LENGTH if room <= longest else Stop.REPLY_LENGTH
        return read_calls(self._template.call_format, reply)


class RemoteSpeaker:
    """Uses the server's own tool calling. Its calls are recorded in the compact format."""

    def __init__(
        self,
        model: RemoteModel,
        chat: ChatSettings,
        seed: int,
        temperature: float,
        tools: Sequence[Tool],
    ) -> None:
        system, self._history = chat.system, chat.history
        self.messages: list[Message] = []
        self.segments: list[Segment] = []
        self._model = model
        self._seed, self._temperature, self._tools = seed, temperature, tools
        self._sent: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
        self._unanswered: list[str] = []
        self._tips: Sequence[str] = ()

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
        self._said(with_calls(CompactFormat(), text, calls), {"content": text} | listed)

    def offer(self, tools: Sequence[Tool]) -> None:
        self._tools = tools

    def advise(self, tips: Sequence[str]) -> None:
        self._tips = tips

    async def speak(self) -> list[Call] | Stop:
        sent = windowed(self._sent, [entry["role"] for entry in self._sent], self._history)
        reply = await self._model.complete(
            sent, self._tools, seed=self._seed, temperature=self._temperature
        )
        listed = reply.message.get("tool_calls") or []
        try:
            calls = within_limit([ToolCall.model_validate(entry).call for entry in listed])
        except (ValidationError, MalformedCall):
            # Servers refuse a history that holds broken calls, so these go back as text.
            text = "\n".join([reply.text, *(str(entry.get("function")) for entry in listed)])
            self._said(text.strip(), {"content": text.strip()})
            if reply.cut:
                return Stop.REPLY_LENGTH
            raise MalformedCall("give each call a name and a JSON object of arguments.") from None
        self._unanswered = [entry.setdefault("id", f"call_{n}") for n, entry in enumerate(listed)]
        own = {"content": reply.text} | ({"tool_calls": listed} if listed else {})
        self._said(with_calls(CompactFormat(), reply.text, calls), own)
        return Stop.REPLY_LENGTH if reply.cut else calls

    def _said(self, text: str, sent: dict[str, Any]) -> None:
        self.messages.append(Message("assistant", text))
        self._sent.append({"role": "assistant"} | sent)
