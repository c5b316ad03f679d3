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

    def write(self, calls: Sequence[Call]) -> str:
        """The reply that makes these calls."""

    def parse(self, reply: str) -> list[Call]:
        """The calls in a reply: none for a plain answer, MalformedCall for a broken attempt."""


def read_calls(call_format: CallFormat, reply: str) -> list[Call]:
    """The calls that a reply makes, leaving out any that it only thinks about."""
    calls = call_format.parse(without_reasoning(reply))
    if len(calls) > MAX_CALLS_PER_REPLY:
        raise MalformedCall(f"make at most {MAX_CALLS_PER_REPLY} calls in one reply.")
    return calls


def without_reasoning(reply: str) -> str:
    """The part of a reply that follows its `<think>` block, which the prompt may have opened."""
    return _REASONING.sub("", reply).strip()
