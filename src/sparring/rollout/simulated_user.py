"""A model that plays the user, in turns that have a goal instead of a script."""

from collections.abc import Sequence
from itertools import zip_longest

from sparring.chat.calls import without_reasoning
from sparring.errors import SparringError
from sparring.llm import LanguageModel, as_lines
from sparring.rollout.settings import UserSettings
from sparring.types import Message

_END = "[DONE]"
_INSTRUCTIONS = (
    "You play the user in a conversation with an assistant. Write only the user's next message, "
    "briefly. Give details only when asked for them, and invent none. Once the goal is met, or "
    f"plainly cannot be, write only {_END}"
)
# Without an example, a small model slips back into playing the assistant.
_EXAMPLE_GOAL = "Book a table for two on Friday."
_EXAMPLE = [
    Message("user", "I need a table."),
    Message("assistant", "For which day?"),
    Message("user", "Friday."),
    Message("assistant", "For how many people?"),
    Message("user", "Two."),
    Message("assistant", "Your table is booked."),
]


class SimulatedUser:
    """Sees what a real user would: the closing replies, and no calls or results."""

    def __init__(self, model: LanguageModel, settings: UserSettings) -> None:
        self.max_messages = settings.max_messages
        self._model = model

    async def next_message(self, goal: str, messages: Sequence[Message], seed: int) -> str | None:
        """What the user says now, or None when the user is finished."""
        seen = [
            message
            for message, following in zip_longest(messages, messages[1:])
            if message.role == "user"
            or (message.role == "assistant" and (following is None or following.role == "user"))
        ]
        prompt = [
            Message("system", _INSTRUCTIONS),
            _question(_EXAMPLE_GOAL, _EXAMPLE[:2]),
            Message("assistant", _EXAMPLE[2].content),
            _question(_EXAMPLE_GOAL, _EXAMPLE),
            Message("assistant", _END),
            _question(goal, seen),
        ]
        text = without_reasoning((await self._model.reply(prompt, seed=seed)).text)
        if not text:
            raise SparringError("the simulated user said nothing")
        # With nothing left to say, a small model repeats the assistant.
        return None if _END in text.upper() or text == without_reasoning(seen[-1].content) else text


def _question(goal: str, seen: Sequence[Message]) -> Message:
    return Message(
        "user", f"The user's goal: {goal}\n\n{as_lines(seen)}\n\nWhat does the user write next?"
    )
