"""Advice in a prompt. It ends the user's first message, so that all before it stays shared."""

from collections.abc import Sequence

from sparring.types import Message


def list_tips(tips: Sequence[str]) -> str:
    """The tips under their heading, or nothing."""
    return "\n- ".join(["Tips:", *tips]) if tips else ""


def advised(text: str, tips: Sequence[str]) -> str:
    """A user's first words, with the tips."""
    return f"{text}\n\n{list_tips(tips)}" if tips else text


def with_tips(messages: Sequence[Message], tips: Sequence[str]) -> list[Message]:
    """The conversation as the agent is shown it."""
    shown = list(messages)
    if (first := next((n for n, m in enumerate(shown) if m.role == "user"), None)) is not None:
        shown[first] = Message("user", advised(shown[first].content, tips))
    return shown
