"""Arranges a pass's queries so that attention costs about what their ancestors do.

The prefix that every query sees is set apart and needs no mask. For the rest, neighbouring
queries form tiles of one size, each with only the keys that one of its queries can see.

Axes: B tiles, Q queries of a tile, K its keys.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.engine import hardware
from sparring.engine.tree import Branch, batch_branches, shared_nodes

_TILE_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
_PREFIX_WORTH_A_CALL = 256  # in keys that would otherwise be fetched
Ids = NDArray[np.int64]
_Tile = tuple[Ids, NDArray[np.bool_]]  # its keys, and which of them each query sees


class _Costs(NamedTuple):
    queries_per_copy: int  # a key costs a tile as much as this many more queries would
    keys_per_batch: int
    scores_per_batch: int  # enough to be worth a call; more would only pad more keys


_ON_CPU = _Costs(36, 4096, 24_000)  # measured; the keys are about what its cache holds
_ON_ACCELERATOR = _Costs(256, 2**16, 2**23)  # not measured; launches and copies cost it the most


@dataclass(frozen=True)
class Tiles:
    """Tiles that go through the kernel together."""

    queries: slice  # rows of the folded queries
    nodes_BK: Tensor
    mask_B1QK: Tensor  # additive

    def queries_of(self, folded: Tensor) -> Tensor:
        """These tiles' part of a tensor with a row for each folded query, as [B, H, Q, ...]."""
        return folded[self.queries].view(len(self.nodes_BK), -1, *folded.shape[1:]).transpose(1, 2)

    def keys_of(self, table_SHD: Tensor) -> Tensor:
        """A copy of these tiles' keys or values, as [B, H, K, D]."""
        chosen = table_SHD.index_select(0, self.nodes_BK.flatten())
        return chosen.view(*self.nodes_BK.shape, *chosen.shape[1:]).transpose(1, 2)


@dataclass(frozen=True)
class Layout:
    """What each query attends to: `prefix`, if any, and what its tile's mask shows."""

    prefix: slice | None
    batches: list[Tiles]
    is_prefix_constant: bool = False  # whether it needs no gradient


def lay_out(
    branches: Sequence[Branch], window: int | None, repeats: int, like: Tensor, *, split: bool
) -> Layout:
    """The layout for queries that each take `repeats` rows. Without `split` it has no prefix."""
    windowed = window is not None and window < max(len(branch.path) for branch in branches)
    shared = _common_run(branches) if split and not windowed else 0
    costs = _ON_ACCELERATOR if hardware.is_accelerator(like.device) else _ON_CPU
    size, count = _best_tile_size(branches, shared, costs.queries_per_copy)
    if shared * count < _PREFIX_WORTH_A_CALL:
        shared = 0
    tiles = [_tile(tile, shared, window) for tile in batch_branches(branches, size)]
    batches, row = [], 0
    for batch in _batched(tiles, costs):
        shape = (len(batch), len(batch[0][1]), max(len(nodes_K) for nodes_K, _ in batch))
        nodes_BK = np.full(shape[::2], batch[0][0][0])  # any computed node will do as padding
        mask_BQK = np.full(shape, -np.inf, dtype=np.float32)
        for index, (nodes_K, visible_QK) in enumerate(batch):
            nodes_BK[index, : len(nodes_K)] = nodes_K
            mask_BQK[index, :, : len(nodes_K)][visible_QK] = 0
        rows = slice(row, row := row + shape[0] * shape[1] * repeats)
        mask_B1QK = torch.from_numpy(mask_BQK.repeat(repeats, axis=1))[:, None].to(like)
        batches.append(Tiles(rows, torch.from_numpy(nodes_BK).to(like.device), mask_B1QK))
    first = int(branches[0].path[0])
    return Layout(slice(first, first + shared) if shared else None, batches)


def _common_run(branches: Sequence[Branch]) -> int:
    """How many leading nodes precede every query and lie in consecutive rows."""
    run = branches[0].path[0] + np.arange(min(branch.start for branch in branches))
    return min(shared_nodes(run, branch.path) for branch in branches)


def _best_tile_size(branches: Sequence[Branch], shared: int, copy_cost: int) -> tuple[int, int]:
    """The cheapest tile size and its tile count. Small tiles copy more keys, large mask more."""
    seen = np.concatenate([np.arange(b.start, len(b.path)) + 1 - shared for b in branches])
    unseen_by_last = np.ones_like(seen)
    starts = np.cumsum([len(branch.tokens) for branch in branches])
    for start, (last, branch) in zip(starts, pairwise(branches), strict=False):
        unseen_by_last[start] = max(0, branch.start + 1 - shared_nodes(last.path, branch.path))
    costs = []
    for size in _TILE_SIZES:
        firsts = np.arange(0, len(seen), size)
        keys = np.add.reduceat(unseen_by_last, firsts) - unseen_by_last[firsts] + seen[firsts]
        cost = keys.sum() * (min(size, len(seen)) + copy_cost)
        costs.append((cost, size, len(firsts)))
    return min(costs)[1:]


def _tile(branches: list[Branch], shared: int, window: int | None) -> _Tile:
    nodes_K = np.unique(np.concatenate([branch.path[shared:] for branch in branches]))
    visible_QK = np.zeros((sum(len(branch.tokens) for branch in branches), len(nodes_K)), bool)
    row = 0
    for branch in branches:
        depths = np.arange(shared, len(branch.path))
        distance = depths[branch.start - shared :, None] - depths
        rows = slice(row, row := row + len(branch.tokens))
        columns = np.searchsorted(nodes_K, branch.path[shared:])
        visible_QK[rows, columns] = (distance >= 0) & (distance < (window or len(branch.path)))
    return nodes_K, visible_QK


def _batched(tiles: list[_Tile], costs: _Costs) -> Iterator[list[_Tile]]:
    """Runs of tiles with equally many queries."""
    batch, widest = tiles[:1], len(tiles[0][0])
    for nodes_K, visible_QK in tiles[1:]:
        widest = max(widest, len(nodes_K))
        keys, queries = widest * (len(batch) + 1), len(batch[0][1])
        full = keys > costs.keys_per_batch or keys * queries > costs.scores_per_batch
        # An even number, so that two threads get equal shares.
        if (full and len(batch) % 2 == 0) or len(visible_QK) != queries:
            yield batch
            batch, widest = [], len(nodes_K)
        batch.append((nodes_K, visible_QK))
    yield batch
