"""Drafts the next few tokens of a reply, so that one forward pass can cover them all.

A draft only decides which nodes are computed early. Every token is still drawn from the model
with its own random number, so drafts change the speed and never the samples.
"""

import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from sparring.segments import Segment

_SUFFIX_LENGTHS = (32, 16, 8, 4, 2, 1)  # the longest ones tell a task from the others
_LONGEST_DRAFT = 32
_DOUBT = 2.0  # smoothing: added to the count of a one-token suffix, and less for longer ones
_NODES_PER_PASS = 15  # a pass saved is worth this many nodes computed in vain
_MOST_SUFFIXES = 200_000
# By the length of a match, how often a reply goes on as the text that it matches did.
_COPY_CHANCES = {8: 0.8, 4: 0.6, 2: 0.45, 1: 0.2}
Guess = tuple[int | None, float]  # a token, or None for the end, and its chance


class NgramDrafter:
    """An n-gram table of what usually follows the last few tokens in typical replies."""

    _reach = _SUFFIX_LENGTHS[0]  # how far back it reads

    def __init__(self, typical: Iterable[Segment] = ()) -> None:
        self._followers: dict[tuple[int, ...], Counter[int | None]] = defaultdict(Counter)
        for segment in typical:
            self._count(segment)

    def notice(self, reply: Segment) -> None:
        """Ignore a finished reply, so that a resumed run drafts as the whole run would have."""

    def draft(self, tokens: Sequence[int], limit: int, branches: int) -> list[int]:
        """Up to `limit` likely next tokens. With fewer `branches` in a pass, it drafts more."""
        text, chance_of_all = array("I", tokens[-self._reach :]), 1.0
        known = len(text)
        while len(text) - known < min(limit, _LONGEST_DRAFT):
            token, chance = self._guess(text)
            chance_of_all *= chance
            if token is None or chance_of_all < branches / (branches + _NODES_PER_PASS):
                break
            text.append(token)
        return text[known:].tolist()

    def _guess(self, text: "array[int]") -> Guess:
        for length in _SUFFIX_LENGTHS:
            if counts := self._followers.get(suffix := tuple(text[-length:])):
                [(token, count)] = counts.most_common(1)
                return token, count / (counts.total() + _DOUBT / len(suffix))
        return None, 0.0

    def _count(self, segment: Segment) -> None:
        tokens = segment.context + segment.completion
        for position in range(len(segment.context), len(tokens)):
            # A reply's last token is never fed to the model, so it is not worth drafting.
            follower = tokens[position] if position + 1 < len(tokens) else None
            for start in {max(0, position - length) for length in _SUFFIX_LENGTHS}:
                self._followers[tokens[start:position]][follower] += 1


class ServingDrafter(NgramDrafter):
    """Learns from the replies served so far, and copies from the prompt, as arguments do."""

    _reach = sys.maxsize

    def notice(self, reply: Segment) -> None:
        if len(self._followers) > _MOST_SUFFIXES:
            self._followers.clear()
        self._count(reply)

    def _guess(self, text: "array[int]") -> Guess:
        return max(super()._guess(text), _copied(text), key=lambda guess: guess[1])


def _copied(text: "array[int]") -> Guess:
    """What followed the last time that the text ended as it does now."""
    whole, size = text.tobytes(), text.itemsize
    for length, chance in _COPY_CHANCES.items():
        start = whole.rfind(whole[-length * size :], 0, -size)
        if start >= 0 and start % size == 0:
            return text[start // size + length], chance
    return None, 0.0
