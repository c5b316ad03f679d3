"""Checks that a user's words ask for their calls.

Asked whether a variant is good, a model says yes. So the judge is never shown the call: it plays
the agent, and must make the same one.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from sparring.chat.compact import write_call
from sparring.chat.openai_format import ChatMessage
from sparring.chat.schemas import merged
from sparring.data.logs import as_messages
from sparring.envs.decisions import open_actions
from sparring.growth.mentions import key_of
from sparring.types import Call, LogEntry, Tool

Decide = Callable[[list[ChatMessage], Sequence[Tool]], Awaitable[Sequence[Call] | None]]


def as_prompt(system: str, log: Sequence[LogEntry]) -> list[ChatMessage]:
    """A log as what a `LanguageModel` is sent."""
    opening = [{"role": "system", "content": system}] if system else []
    return list(map(ChatMessage.model_validate, opening + as_messages(log)))


@dataclass(frozen=True)
class BlindJudge:
    """`decide` returns the calls that a model makes after some messages."""

    decide: Decide
    system: str
    tools: Sequence[Tool]

    async def complaint(self, log: Sequence[LogEntry], place: int) -> str | None:
        """What it does instead of the call at `place` or a later one of that turn, if anything."""
        made = await self.decide(as_prompt(self.system, log[:place]), self.tools)
        if not made:
            return f"The words do not lead to {write_call(log[place].calls[0])}."
        said = " ".join(key_of(" ".join(e.content for e in log[:place] if e.role == "user")))
        due = [action.call for action in open_actions(log, place) if action.call]
        stray = (one for one in made if not any(self._agrees(one, call, said) for call in due))
        return next((f"The words lead to {write_call(one)}." for one in stray), None)

    def _agrees(self, made: Call, wanted: Call, said: str) -> bool:
        """Small models fill in arguments that nobody gave, which is no fault of the words."""
        if made.name != wanted.name:
            return False
        own, other = self._values(made), self._values(wanted)
        extra = (value for name, value in own.items() if name not in other)
        return other.items() <= own.items() and not any(f" {v} " in f" {said} " for v in extra)

    def _values(self, call: Call) -> dict[str, str]:
        [tool] = [tool for tool in self.tools if tool.name == call.name]
        fields = merged(tool.parameters)["properties"]
        texts = {name: _text(value) for name, value in call.arguments.items()}
        usual = {name: _text(merged(field).get("default")) for name, field in fields.items()}
        return {name: text for name, text in texts.items() if text != usual.get(name)}


def _text(value: object) -> str:
    is_whole = isinstance(value, float) and value.is_integer()
    return " ".join(key_of(str(value).removesuffix(".0") if is_whole else str(value)))
