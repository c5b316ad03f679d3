"""Drafts the next few tokens of a reply, so that one forward pass can cover them all.

A draft only decides which nodes are computed early. Every token is still drawn from the model
with its own random number, so drafts change the speed and never the samples.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from sparring.types import Segment

_SUFFIX_LENGTHS = (32, 16, 8, 4, 2, 1)  # the longest ones tell a task from the others
_LONGEST_DRAFT = 32
_DOUBT = 2.0  # smoothing: added to the count of a one-token suffix, and less for longer ones
_NODES_PER_PASS = 15  # a pass saved is worth this many nodes computed in vain


class NgramDrafter:
    """An n-gram table of what usually follows the last few tokens in typical replies."""

    def __init__(self, typical: Iterable[Segment] = ()) -> None:
        followers: dict[tuple[int, ...], Counter[int | None]] = defaultdict(Counter)
        for segment in typical:
            tokens = segment.context + segment.completion
            for position in range(len(segment.context), len(tokens)):
                # A reply's last token is never fed to the model, so it is not worth drafting.
                follower = tokens[position] if position + 1 < len(tokens) else None
                for start in {max(0, position - length) for length in _SUFFIX_LENGTHS}:
                    followers[tokens[start:position]][follower] += 1
        self._next: dict[tuple[int, ...], tuple[int | None, float]] = {}
        for suffix, counts in followers.items():
            [(token, count)] = counts.most_common(1)
            self._next[suffix] = token, count / (counts.total() + _DOUBT / len(suffix))

    def draft(self, tokens: Sequence[int], limit: int, branches: int) -> list[int]:
        """Up to `limit` likely next tokens. With fewer `branches` in a pass, it drafts more."""
        recent = tuple(tokens[-max(_SUFFIX_LENGTHS) :])
        drafted: list[int] = []
        chance_of_all = 1.0
        while len(drafted) < min(limit, _LONGEST_DRAFT):
            suffixes = (recent[-length:] for length in _SUFFIX_LENGTHS)
            token, chance = next((self._next[s] for s in suffixes if s in self._next), (None, 0.0))
            chance_of_all *= chance
            if token is None or chance_of_all < branches / (branches + _NODES_PER_PASS):
                break
            drafted.append(token)
            recent += (token,)
        return drafted
