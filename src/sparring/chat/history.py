"""A sliding window over a long episode's messages."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

Item = TypeVar("Item")


def windowed(items: Sequence[Item], roles: Sequence[str], history: int | None) -> list[Item]:
    """The messages without the oldest calls and their results. At most `history` replies with
    calls stay, and so does all that the user said or was answered.

    Half the window goes at once. In between, each context extends the last and shares its tokens.
    """
    callers = [n for n, pair in enumerate(pairwise(roles)) if pair == ("assistant", "tool")]
    if history is None or len(callers) <= history:
        return list(items)
    stride = history // 2 + 1
    first_kept = callers[-((history - len(callers)) // stride) * stride]
    return [
        item
        for n, item in enumerate(items)
        if n >= first_kept or not (n in callers or roles[n] == "tool")
    ]
