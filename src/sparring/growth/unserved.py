"""Requests that no tool serves, and how to decline them. They are model-written."""

from collections.abc import Sequence

from sparring.growth.mentions import key_of
from sparring.types import Tool

_UNSERVED = (
    "Can you write me a poem?",
    "What is the capital of Peru?",
    "Please translate this letter into Dutch.",
    "I need to reset my router.",
    "Could you file my tax return?",
    "Who won the football last night?",
    "Turn the heating up a bit.",
    "Find me a plumber.",
    "How do I get a wine stain out?",
    "Send my sister some flowers.",
)
DECLINES = ("Sorry, I can't help with that.", "I'm afraid that is not something I can do.")


def unserved_requests(tools: Sequence[Tool]) -> list[str]:
    """Those that no tool's name or description has a word of."""
    words = set(key_of(" ".join(tool.model_dump_json().replace("_", " ") for tool in tools)))
    return [one for one in _UNSERVED if words.isdisjoint(w for w in key_of(one) if len(w) > 3)]
