"""Attention in which each node of a token tree sees its ancestors.

Axes: N new nodes, Q queries of a block, K its keys, S stored nodes, H heads, D head size.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from sparring.engine import flex
from sparring.engine.tree import Branch, batch_branches

TREE_ATTENTION = "sparring_tree"
_BLOCK_SIZE = 128
_SPARE_KEYS = 768
_DENSE_ENOUGH = 0.8  # with this share of a table's first rows in use, masking beats copying


class UnsupportedAttention(Exception):
    """The model attends in a way that the tree does not reproduce."""


class KeyValueStore(Protocol):
    """Holds the keys and values of nodes computed earlier."""

    def merge(
        self, layer: int, nodes_N: Tensor, keys_NHD: Tensor, values_NHD: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Add the new nodes, and return all keys and values with a row for each node id."""


class _Block:
    """Neighbouring queries, with only the keys that one of them can see."""

    def __init__(
        self, branches: Sequence[Branch], nodes_K: NDArray[np.int64], device: torch.device
    ) -> None:
        self.size = sum(len(branch.tokens) for branch in branches)
        self._rows: slice | Tensor
        if len(nodes_K) >= _DENSE_ENOUGH * (end := int(nodes_K[-1]) + 1):
            self._rows, nodes_K = slice(end), np.arange(end)
        else:
            self._rows = torch.from_numpy(nodes_K).to(device)
        # How many steps up from the query each key lies; negative if it is no ancestor.
        self._distance_QK = np.full((self.size, len(nodes_K)), -1, dtype=np.int32)
        row = 0
        for branch in branches:
            depths = np.arange(len(branch.path), dtype=np.int32)
            rows = slice(row, row := row + len(branch.tokens))
            columns = np.searchsorted(nodes_K, branch.path)
            self._distance_QK[rows, columns] = depths[branch.start :, None] - depths
        self._masks: dict[int | None, Tensor] = {}

    def select(self, table_SHD: Tensor) -> Tensor:
        """The block's keys or values, as [1, H, K, D]."""
        rows = self._rows
        chosen_KHD = table_SHD[rows] if isinstance(rows, slice) else table_SHD.index_select(0, rows)
        return chosen_KHD.transpose(0, 1)[None]

    def mask(self, window: int | None, repeats: int, like: Tensor) -> Tensor:
        """The additive mask, with each row repeated for the heads that share its keys."""
        if window not in self._masks:
            hidden_QK = self._distance_QK < 0
            if window is not None:
                hidden_QK |= self._distance_QK >= window
            hidden = torch.from_numpy(hidden_QK.repeat(repeats, axis=0)).to(like.device)
            self._masks[window] = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[window]


def _split(branches: Sequence[Branch], device: torch.device) -> list[_Block]:
    """One block, or several where the branches share so little that most keys would be masked."""
    nodes_K = np.unique(np.concatenate([branch.path for branch in branches]))
    if len(nodes_K) <= max(len(branch.path) for branch in branches) + _SPARE_KEYS:
        return [_Block(branches, nodes_K, device)]
    middle = len(branches) // 2
    return _split(branches[:middle], device) + _split(branches[middle:], device)


class TreePass:
    """One forward pass over new nodes: the model's inputs, and what its attention needs."""

    def __init__(self, branches: Sequence[Branch], store: KeyValueStore, device: torch.device):
        def joined(parts: list[Any]) -> Tensor:
            return torch.from_numpy(np.concatenate(parts).astype(np.int64)).to(device)

        branches = [branch for branch in branches if branch.tokens]
        self.tokens_N = joined([branch.tokens for branch in branches])
        self.depths_N = joined([np.arange(branch.start, len(branch.path)) for branch in branches])
        self.nodes_N = joined([branch.path[branch.start :] for branch in branches])
        self.store = store
        self.flex = False
        self.windows: dict[Any, int | None] = {}  # by attention module, in the order that they ran
        self._branches = branches
        self._flex_mask: flex.FlexMask | None = None

    def attend(
        self,
        queries_NHD: Tensor,
        keys_SHD: Tensor,
        values_SHD: Tensor,
        window: int | None,
        scale: float | None,
    ) -> Tensor:
        """Each query's attention to its ancestors, [N, H, D]."""
        if self.flex and len(queries_NHD) >= _BLOCK_SIZE:
            if self._flex_mask is None:
                self._flex_mask = flex.FlexMask(self._branches, len(keys_SHD), keys_SHD.device)
            mask = self._flex_mask.blocks(window)
            return flex.attend(queries_NHD, keys_SHD, values_SHD, mask, scale)
        kv_heads = keys_SHD.shape[1]
        repeats = queries_NHD.shape[1] // kv_heads
        outputs = []
        sizes = [block.size for block in self._blocks]
        for block, queries_QHD in zip(self._blocks, queries_NHD.split(sizes), strict=True):
            # Heads that share keys become extra rows, so the keys are read once and never copied.
            folded = queries_QHD.unflatten(1, (kv_heads, repeats)).transpose(0, 1).flatten(1, 2)
            attended = scaled_dot_product_attention(
                folded[None],
                block.select(keys_SHD),
                block.select(values_SHD),
                attn_mask=block.mask(window, repeats, folded),
                scale=scale,
            ).squeeze(0)
            outputs.append(attended.unflatten(1, (-1, repeats)).transpose(0, 1).flatten(1, 2))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    @cached_property
    def _blocks(self) -> list[_Block]:
        batches = batch_branches(self._branches, _BLOCK_SIZE)
        return [block for batch in batches for block in _split(batch, self.nodes_N.device)]


def tree_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    tree_pass: TreePass | None = None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """The function that transformers calls in every attention layer, with [1, H, N, D] inputs."""
    if tree_pass is None:
        raise UnsupportedAttention("its layers do not pass arguments on to their attention")
    if options.get("softcap") is not None or options.get("s_aux") is not None:
        raise UnsupportedAttention("its attention uses soft-capping or sinks")
    tree_pass.windows[module] = sliding_window
    layer = list(tree_pass.windows).index(module)
    queries_NHD, keys_NHD, values_NHD = (
        part.squeeze(0).transpose(0, 1).to(value.dtype) for part in (query, key, value)
    )
    keys_SHD, values_SHD = tree_pass.store.merge(layer, tree_pass.nodes_N, keys_NHD, values_NHD)
    return tree_pass.attend(queries_NHD, keys_SHD, values_SHD, sliding_window, scaling)[None], None


AttentionInterface.register(TREE_ATTENTION, tree_attention)
