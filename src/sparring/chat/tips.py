"""Tips in a prompt. They end the user's first message, so that all before it stays shared."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparring.types import Message, Tool


def list_tips(tips: Sequence[str]) -> str:
    return "\n- ".join(["Tips:", *tips]) if tips else ""


def advised(text: str, tips: Sequence[str]) -> str:
    """The text with the tips appended."""
    return f"{text}\n\n{list_tips(tips)}" if tips else text


def with_tips(messages: Sequence[Message], tips: Sequence[str]) -> list[Message]:
    """The messages with the tips appended to the user's first."""
    shown = list(messages)
    if (first := next((n for n, m in enumerate(shown) if m.role == "user"), None)) is not None:
        shown[first] = Message("user", advised(shown[first].content, tips))
    return shown


@dataclass(frozen=True)
class Query:
    """The opening of a conversation, by which its tips are chosen."""

    text: str
    system: str | None = None
    tools: Sequence[Tool] = ()
