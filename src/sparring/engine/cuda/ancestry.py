"""The ancestor mask as integer comparisons, which is all that a kernel's mask may use.

With the branches sorted, those that pass through a node are neighbours. So a key is a query's
ancestor if the query's branch is in the key's range, and the key is no deeper.

Axes: N new nodes, S stored nodes.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.engine.tree import Branch, shared_nodes

Integers = NDArray[np.int64]


class Ancestry(NamedTuple):
    """Each key's first and last branch and its depth, and each query's branch and depth."""

    first_S: Integers
    last_S: Integers
    depth_S: Integers
    rank_N: Integers
    depth_N: Integers


def ancestry_of(branches: Sequence[Branch], stored: int) -> Ancestry:
    order = sorted(range(len(branches)), key=lambda index: branches[index].path.tobytes())
    paths = [branches[index].path for index in order]
    shared = [0, *(shared_nodes(*neighbours) for neighbours in pairwise(paths)), 0]
    first_S, last_S, depth_S = np.full((3, stored), [[len(branches)], [-1], [0]])
    for rank, path in enumerate(paths):
        first_S[path[shared[rank] :]] = rank
        last_S[path[shared[rank + 1] :]] = rank
        depth_S[path[shared[rank] :]] = np.arange(shared[rank], len(path))
    rank_N = np.argsort(order).repeat([len(branch.tokens) for branch in branches])
    depth_N = np.concatenate([np.arange(b.start, len(b.path)) for b in branches])
    return Ancestry(first_S, last_S, depth_S, rank_N, depth_N)
