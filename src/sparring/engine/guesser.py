"""Guesses the next few tokens of a reply, so that one forward pass can cover them all.

A guess only decides which nodes are computed early. Every token is still drawn from the model
with its own random number, so guesses change the speed and never the samples.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from sparring.types import Segment

_SUFFIX_LENGTHS = (4, 2, 1)
_LONGEST_GUESS = 12
_CONFIDENCE = 0.75  # a wrong guess costs a token's multiplies, so only near-certainties pay
_LEAST_SIGHTINGS = 2


class Guesser:
    """What nearly always follows a few tokens in typical replies."""

    def __init__(self, typical: Iterable[Segment] = ()) -> None:
        followers: dict[tuple[int, ...], Counter[int | None]] = defaultdict(Counter)
        for segment in typical:
            tokens = segment.context + segment.completion
            for position in range(len(segment.context), len(tokens)):
                # A reply's last token is never fed to the model, so it is not worth a guess.
                follower = tokens[position] if position + 1 < len(tokens) else None
                for length in _SUFFIX_LENGTHS:
                    followers[tokens[max(0, position - length) : position]][follower] += 1
        self._next: dict[tuple[int, ...], int | None] = {}
        for suffix, counts in followers.items():
            [(token, count)] = counts.most_common(1)
            if counts.total() >= _LEAST_SIGHTINGS:
                self._next[suffix] = token if count >= _CONFIDENCE * counts.total() else None

    def guess(self, tokens: Sequence[int], limit: int) -> list[int]:
        """At most `limit` tokens that probably follow `tokens`."""
        recent = tuple(tokens[-max(_SUFFIX_LENGTHS) :])
        guessed: list[int] = []
        while len(guessed) < min(limit, _LONGEST_GUESS):
            suffixes = (recent[-length:] for length in _SUFFIX_LENGTHS)
            token = next((self._next[s] for s in suffixes if s in self._next), None)
            if token is None:
                break
            guessed.append(token)
            recent += (token,)
        return guessed
