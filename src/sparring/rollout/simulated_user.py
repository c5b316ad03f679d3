"""A model that plays the user, in turns that have a goal instead of a script."""

from collections.abc import Sequence
from itertools import zip_longest

from sparring.chat.calls import without_reasoning
from sparring.errors import SparringError
from sparring.llm import LanguageModel
from sparring.rollout.settings import UserSettings
from sparring.types import Message

_END = "[DONE]"
_INSTRUCTIONS = (
    "You play a person who is writing to an assistant. Write only that person's next message, "
    "briefly. Give details only when asked for them, and invent none. Once the goal is met, or "
    f"plainly cannot be, write only {_END}\n\nThe person's goal: "
)


class SimulatedUser:
    """Sees what a real user would: the closing replies, and no calls or results."""

    def __init__(self, model: LanguageModel, settings: UserSettings) -> None:
        self.max_messages = settings.max_messages
        self._model = model

    async def next_message(self, goal: str, messages: Sequence[Message], seed: int) -> str | None:
        """What the user says now, or None when the user is finished."""
        # The roles are swapped, and many templates want the other side to speak first.
        seen = [Message("system", _INSTRUCTIONS + goal), Message("user", "How can I help?")]
        for message, following in zip_longest(messages, messages[1:]):
            if message.role == "user":
                seen.append(Message("assistant", message.content))
            elif message.role == "assistant" and (following is None or following.role == "user"):
                seen.append(Message("user", without_reasoning(message.content) or "..."))
        text = without_reasoning((await self._model.reply(seen, seed=seed)).text)
        if not text:
            raise SparringError("the simulated user said nothing")
        return None if _END in text.upper() else text
