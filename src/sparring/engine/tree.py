"""The token tree: one node for each distinct prefix."""

from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from dataclasses import dataclass
from itertools import compress, count
from operator import ne

import numpy as np
from numpy.typing import NDArray

_ROOT = -1


@dataclass(frozen=True)
class Branch:
    """New nodes that continue one another: the last `len(tokens)` nodes of `path`."""

    path: NDArray[np.int64]  # node ids from the root down, so an index into it is a depth
    tokens: Sequence[int]

    @property
    def start(self) -> int:
        """The depth of the first new node."""
        return len(self.path) - len(self.tokens)


class TokenTree:
    """A trie of tokens. Node ids are small and reused, so that each can name a tensor's row."""

    def __init__(self) -> None:
        self._child: dict[tuple[int, int], int] = {}
        self._edge: dict[int, tuple[int, int]] = {}
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self._child)

    def follow(self, tokens: Sequence[int], path: MutableSequence[int]) -> None:
        """Extend `path`, which spells a prefix of `tokens`, as far as nodes already exist."""
        node: int | None = path[-1] if path else _ROOT
        for token in tokens[len(path) :]:
            if node is None or (node := self._child.get((node, token))) is None:
                return
            path.append(node)

    def grow(self, tokens: Sequence[int], path: MutableSequence[int]) -> Branch:
        """Extend `path` to spell all of `tokens`, and return the nodes that had to be added."""
        self.follow(tokens, path)
        new_tokens = tokens[len(path) :]
        for token in new_tokens:
            node = self._free.pop() if self._free else len(self._child)
            self._edge[node] = (path[-1] if path else _ROOT, token)
            self._child[self._edge[node]] = node
            path.append(node)
        return Branch(np.array(path, dtype=np.int64), new_tokens)

    def remove(self, nodes: Iterable[int]) -> None:
        """Forget nodes. Their descendants must be among them."""
        for node in nodes:
            del self._child[self._edge.pop(node)]
            self._free.append(node)


def batch_branches(branches: Iterable[Branch], size: int) -> Iterator[list[Branch]]:
    """Group branches, in order, into lists of at most `size` new nodes, splitting as needed."""
    batch: list[Branch] = []
    room = size
    for branch in branches:
        taken = 0
        while piece := branch.tokens[taken : taken + room]:
            taken += len(piece)
            room -= len(piece)
            batch.append(Branch(branch.path[: branch.start + taken], piece))
            if room == 0:
                yield batch
                batch, room = [], size
    if batch:
        yield batch


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the longest common prefix."""
    differences = compress(count(), map(ne, first, second))
    return next(differences, min(len(first), len(second)))


def shared_nodes(first: NDArray[np.int64], second: NDArray[np.int64]) -> int:
    """`shared_length` for arrays of node ids."""
    length = min(len(first), len(second))
    return int(np.append(first[:length] != second[:length], True).argmax())
