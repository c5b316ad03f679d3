"""The baseline that one ReAct agent replaces: an intent classifier, a slot filler and a router.

One model plays each part under a prompt of its own. The plan is fixed before the first call, and
an error ends it.
"""

from collections.abc import Sequence
from typing import Any

from sparring.chat.calls import MalformedCall, without_reasoning
from sparring.chat.compact import CompactFormat
from sparring.chat.tips import with_tips
from sparring.jsontext import parse_json
from sparring.llm import LanguageModel, PromptTooLong
from sparring.rollout.agents import Agent
from sparring.rollout.episode import RolloutRequest
from sparring.seeds import derive_seed
from sparring.types import Call, Message, Schema, Stop, Tool

_MOST_INTENTS = 3
_SPEAKERS = {"user": "User", "assistant": "Assistant", "tool": "Result"}


class Cascade(Agent):
    """An agent whose calls are recorded in the compact format. It cannot be trained."""

    def __init__(
        self, model: LanguageModel, request: RolloutRequest, system: str, tools: Sequence[Tool]
    ) -> None:
        super().__init__(tools)
        self._model, self._request, self._system = model, request, system
        self._plan: list[Tool] | None = None

    def add(self, message: Message) -> None:
        self.messages.append(message)
        if message.role == "user":
            self._plan = None
        elif message.content.startswith("Error: "):
            self._plan = []

    def add_logged(self, text: str, calls: Sequence[Call]) -> None:
        super().add_logged(text, calls)
        self._plan = []  # what is left is to answer

    async def reply(self) -> list[Call] | Stop:
        if self._plan is None and self._tools:
            if isinstance(plan := await self._classify(), Stop):
                return plan
            self._plan = plan
        return await (self._fill_slots(self._plan.pop(0)) if self._plan else self._answer())

    def sibling(self) -> Agent:
        return Cascade(self._model, self._request, self._system, self._tools)

    async def _classify(self) -> list[Tool] | Stop:
        tools = {tool.name: tool for tool in self._tools}
        listing = "\n".join(f"{t.name}: {t.description}".partition("\n")[0] for t in self._tools)
        intents = {"type": "array", "items": {"enum": list(tools)}, "maxItems": _MOST_INTENTS}
        found = await self._as_data(
            f"Intents:\n{listing}\n\nList the intents that the user's last message needs, in "
            'order, or none, as JSON: {"intents": [...]}',
            {"type": "object", "properties": {"intents": intents}, "required": ["intents"]},
        )
        if isinstance(found, Stop):
            return found
        names = found.get("intents")
        if not isinstance(names, list) or not all(str(name) in tools for name in names):
            raise self._unreadable(str(found))
        return [tools[name] for name in names[:_MOST_INTENTS]]

    async def _fill_slots(self, tool: Tool) -> list[Call] | Stop:
        slots = ", ".join(tool.parameters.get("properties", {}))
        instruction = f"Fill in the slots of {tool.name} from the conversation, as JSON: {slots}"
        arguments = await self._as_data(instruction, tool.parameters) if slots else {}
        if isinstance(arguments, Stop):
            return arguments
        calls = [Call(name=tool.name, arguments=arguments)]
        self.messages.append(Message("assistant", CompactFormat().write(calls)))
        return calls

    async def _answer(self) -> list[Call] | Stop:
        own = [message for message in self.messages if message.role == "system"]
        own = own or [Message("system", self._system)] * bool(self._system)
        request = f"{self._transcript()}\n\nWrite the assistant's short reply to the user."
        if isinstance(text := await self._ask([*own, Message("user", request)], None), Stop):
            return text
        self.messages.append(Message("assistant", text))
        return []

    async def _as_data(self, instruction: str, schema: Schema) -> dict[str, Any] | Stop:
        messages = [Message("system", instruction), Message("user", self._transcript())]
        text = await self._ask(messages, schema | {"additionalProperties": False})
        if isinstance(text, Stop):
            return text
        try:
            data = parse_json(without_reasoning(text))
        except ValueError:
            data = None
        if not isinstance(data, dict):
            raise self._unreadable(text)
        return data

    async def _ask(self, messages: Sequence[Message], schema: Schema | None) -> str | Stop:
        seed, temperature = (
            derive_seed(self._request.seed, str(messages)),
            self._request.temperature,
        )
        try:
            reply = await self._model.reply(
                messages, seed=seed, temperature=temperature, schema=schema
            )
        except PromptTooLong:
            return Stop.CONTEXT_LENGTH
        return Stop.REPLY_LENGTH if reply.cut else reply.text

    def _unreadable(self, text: str) -> MalformedCall:
        self.messages.append(Message("assistant", text))
        return MalformedCall("the request could not be routed.")

    def _transcript(self) -> str:
        said = [one for one in with_tips(self.messages, self._tips) if one.role != "system"]
        return "\n".join(f"{_SPEAKERS[message.role]}: {message.content}" for message in said)
