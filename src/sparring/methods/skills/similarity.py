"""Which texts are alike, and units of tasks that are."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
_MOST_REMEMBERED = 20_000
_MOST_CHARACTERS = 2000  # more than the embedder reads


class Similarity:
    """Cosines of embeddings."""

    def __init__(self, embed: Callable[[str], Vectors]) -> None:
        self._embed = embed
        self._known: dict[str, Vectors] = {}

    def between(self, rows: Sequence[str], columns: Sequence[str]) -> Vectors:
        """The cosine of each pair."""
        if not (rows and columns):
            return np.zeros((len(rows), len(columns)), np.float32)
        return self._vectors(rows) @ self._vectors(columns).T

    def of_sets(self, first: Sequence[str], second: Sequence[str]) -> float:
        """The cosine of two sets' centres."""
        one, other = (self._vectors(texts).mean(0) for texts in (first, second))
        return float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other)))

    def _vectors(self, texts: Sequence[str]) -> Vectors:
        if len(self._known) > _MOST_REMEMBERED:  # a server's requests never end
            self._known = {}
        texts = [text[:_MOST_CHARACTERS] or "-" for text in texts]
        for text in texts:
            if text not in self._known:
                # Alone, since a batch's padding would round otherwise after a resume.
                self._known[text] = self._embed(text)
        return np.stack([self._known[text] for text in texts])


def in_units(names: Sequence[str], cosines: Vectors, size: int) -> list[int]:
    """An order in which each `size` items are alike: the first that is left, and its nearest.

    An item that is listed twice joins itself only if nothing else is left.
    """
    left, order = list(range(len(names))), []
    while left:
        unit = [left.pop(0)]
        nearest = sorted(left, key=lambda other: -cosines[unit[0], other])
        for _ in range(min(size - 1, len(left))):
            taken = {names[member] for member in unit}
            unit.append(next((n for n in nearest if names[n] not in taken), nearest[0]))
            nearest.remove(unit[-1])
            left.remove(unit[-1])
        order += unit
    return order
