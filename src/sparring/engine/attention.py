"""Attention in which each node of a token tree sees its ancestors.

Axes: N new nodes, Q queries of a block, K its keys, S stored nodes, H heads, D head size.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from sparring.engine.tree import Branch, batch_branches

TREE_ATTENTION = "sparring_tree"
_BLOCK_SIZE = 128
_SPARE_KEYS = 768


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
        self.nodes_K = torch.from_numpy(nodes_K).to(device)
        # How many steps up from the query each key lies; negative if it is no ancestor.
        self._distance_QK = np.full((self.size, len(nodes_K)), -1, dtype=np.int32)
        row = 0
        for branch in branches:
            depths = np.arange(len(branch.path), dtype=np.int32)
            rows = slice(row, row := row + len(branch.tokens))
            columns = np.searchsorted(nodes_K, branch.path)
            self._distance_QK[rows, columns] = depths[branch.start :, None] - depths
        self._masks: dict[int | None, Tensor] = {}

    def mask(self, window: int | None, repeats: int, like: Tensor) -> Tensor:
        """The additive mask, with each row repeated for the heads that share its keys."""
        if window not in self._masks:
            hidden_QK = self._distance_QK < 0
            if window is not None:
                hidden_QK |= self._distance_QK >= window
            hidden = torch.from_numpy(hidden_QK.repeat(repeats, axis=0)).to(like.device)
            self._masks[window] = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[window]


def _blocks(branches: Sequence[Branch], device: torch.device) -> list[_Block]:
    """One block, or several where the branches share so little that most keys would be masked."""
    nodes_K = np.unique(np.concatenate([branch.path for branch in branches]))
    if len(nodes_K) <= max(len(branch.path) for branch in branches) + _SPARE_KEYS:
        return [_Block(branches, nodes_K, device)]
    middle = len(branches) // 2
    return _blocks(branches[:middle], device) + _blocks(branches[middle:], device)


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
        batches = batch_branches(branches, _BLOCK_SIZE)
        self.blocks = [block for batch in batches for block in _blocks(batch, device)]
        self.windows: list[int | None] = []  # one entry for each attention layer that has run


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
    layer = len(tree_pass.windows)
    tree_pass.windows.append(sliding_window)
    queries_NHD, keys_NHD, values_NHD = (
        part[0].transpose(0, 1).to(value.dtype) for part in (query, key, value)
    )
    keys_SHD, values_SHD = tree_pass.store.merge(layer, tree_pass.nodes_N, keys_NHD, values_NHD)
    kv_heads = key.shape[1]
    repeats = query.shape[1] // kv_heads
    outputs = []
    sizes = [block.size for block in tree_pass.blocks]
    for block, queries_QHD in zip(tree_pass.blocks, queries_NHD.split(sizes), strict=True):
        # Heads that share keys become extra rows, so the keys are read once and never copied.
        folded = queries_QHD.unflatten(1, (kv_heads, repeats)).transpose(0, 1).flatten(1, 2)
        attended = scaled_dot_product_attention(
            folded[None],
            keys_SHD.index_select(0, block.nodes_K).transpose(0, 1)[None],
            values_SHD.index_select(0, block.nodes_K).transpose(0, 1)[None],
            attn_mask=block.mask(sliding_window, repeats, folded),
            scale=scaling,
        )
        outputs.append(
            attended[0].unflatten(1, (block.size, repeats)).transpose(0, 1).flatten(1, 2)
        )
    return (outputs[0] if len(outputs) == 1 else torch.cat(outputs))[None], None


AttentionInterface.register(TREE_ATTENTION, tree_attention)
