"""Makes one request of two, which varies a story whose scenes cannot be swapped."""

import random
import re
from collections.abc import Sequence
from itertools import pairwise

from sparring.methods.curriculum.values import closed
from sparring.types import Turn

_LINKS = ("Also:", "After that:", "And then:", "One more thing:")
_REACTION = re.compile(r"\W*(ah|cool|good|great|hmm|nice|oh|ok|okay|perfect|thanks?)\b", re.I)


def with_merged_requests(turns: Sequence[Turn], rng: random.Random) -> list[Turn]:
    """The turns with two neighbours said at once. The calls and their order stay."""
    options = [
        index
        for index, (first, second) in enumerate(pairwise(turns))
        if _is_only_calls(first)
        and _is_only_calls(second)
        and (index == 0 or turns[index - 1].calls)
        and not _REACTION.match(second.user)
    ]
    if not options or any(map(is_merged, turns)):  # or variants of variants would become one turn
        return list(turns)
    index = rng.choice(options)
    first, second = turns[index : index + 2]
    merged = Turn(
        user=f"{closed(first.user)} {rng.choice(_LINKS)} {second.user}",
        calls=[*(first.calls or []), *(second.calls or [])],
        reply=" ".join(filter(None, [first.reply, second.reply])) or None,
    )
    return [*turns[:index], merged, *turns[index + 2 :]]


def is_merged(turn: Turn) -> bool:
    """Whether it asks for two things, so that its earlier calls are no mere means to the last."""
    return any(link in turn.user for link in _LINKS)


def _is_only_calls(turn: Turn) -> bool:
    """Whether nothing else is checked or changed at this turn, which merging would move."""
    return bool(turn.calls) and turn == Turn(user=turn.user, calls=turn.calls, reply=turn.reply)
