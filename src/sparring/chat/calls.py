"""What every call format has in common."""

import re
from collections.abc import Sequence
from typing import Protocol

from sparring.types import Call

MAX_CALLS_PER_REPLY = 32
_REASONING = re.compile(r"\A\s*<think>.*?</think>|\A.*?\n</think>", re.DOTALL)


class MalformedCall(ValueError):
    """A reply that tries to call a tool but cannot be read. The message is for the model."""


class CallFormat(Protocol):
    """One way of writing tool calls in a reply."""

    name: str
    start: re.Pattern[str]  # where the first call of a reply begins
    first_characters: str  # those that such a match can begin with

    def write(self, calls: Sequence[Call]) -> str:
        """The reply that makes these calls."""

    def parse(self, reply: str) -> list[Call]:
        """The calls in a reply, or none for a plain answer. Raises MalformedCall."""


def read_calls(call_format: CallFormat, reply: str) -> list[Call]:
    """The calls that a reply makes, leaving out any that it only thinks about."""
    return within_limit(call_format.parse(without_reasoning(reply)))


def within_limit(calls: list[Call]) -> list[Call]:
    """Return the calls, or raise MalformedCall if they are too many for one reply."""
    if len(calls) > MAX_CALLS_PER_REPLY:
        raise MalformedCall(f"make at most {MAX_CALLS_PER_REPLY} calls in one reply.")
    return calls


def before_calls(call_format: CallFormat, reply: str) -> str:
    """What a reply says before its first call, reasoning included."""
    start = call_format.start.search(reply, reasoning_end(reply) or 0)
    return reply[: start.start()] if start else reply


def reasoning_end(reply: str) -> int | None:
    """Where an unfinished reply's reasoning ends: 0 without any, and None while it goes on."""
    if reasoning := _REASONING.match(reply):
        return reasoning.end()
    return None if reply.lstrip().startswith("<think>") else 0


def with_calls(call_format: CallFormat, thought: str, calls: Sequence[Call]) -> str:
    """The reply that says `thought` and then makes the calls."""
    return "\n".join(filter(None, [thought, call_format.write(calls) if calls else ""]))


def without_reasoning(reply: str) -> str:
    """The part of a reply that follows its `<think>` block, which the prompt may have opened."""
    return _REASONING.sub("", reply).strip()
