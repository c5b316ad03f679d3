"""Tree attention as one block-sparse FlexAttention kernel, for CUDA.

Axes: N new nodes, S stored nodes, H heads, D head size.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from sparring.engine.tree import Branch


class FlexMask:
    """Ancestry as arithmetic, which is all that the kernel's mask may use.

    With the branches sorted, those that pass through a node are neighbours. So a key is a query's
    ancestor if the query's branch is in the key's range, and the key is no deeper.
    """

    def __init__(self, branches: Sequence[Branch], stored: int, device: torch.device) -> None:
        order = sorted(range(len(branches)), key=lambda index: branches[index].path.tolist())
        first_S, last_S, depth_S = np.full((3, stored), [[len(branches)], [-1], [0]])
        for rank, index in enumerate(order):
            path = branches[index].path
            first_S[path] = np.minimum(first_S[path], rank)
            last_S[path] = rank
            depth_S[path] = np.arange(len(path))
        rank_N = np.argsort(order).repeat([len(branch.tokens) for branch in branches])
        depth_N = np.concatenate([np.arange(b.start, len(b.path)) for b in branches])
        tables = (first_S, last_S, depth_S, rank_N, depth_N)
        self._tables = [torch.tensor(table, dtype=torch.int32, device=device) for table in tables]
        self._masks: dict[int | None, BlockMask] = {}

    def blocks(self, window: int | None) -> BlockMask:
        """The mask for layers that look back `window` positions, or all the way."""
        if window not in self._masks:
            first_S, last_S, depth_S, rank_N, depth_N = self._tables
            reach = window or len(depth_S)

            def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
                on_path = (first_S[key] <= rank_N[query]) & (rank_N[query] <= last_S[key])
                distance = depth_N[query] - depth_S[key]
                return on_path & (distance >= 0) & (distance < reach)

            self._masks[window] = create_block_mask(
                sees, None, None, len(depth_N), len(depth_S), device=depth_N.device
            )
        return self._masks[window]


def attend(
    queries_NHD: Tensor, keys_SHD: Tensor, values_SHD: Tensor, mask: BlockMask, scale: float | None
) -> Tensor:
    """Attention's output, [N, H, D]. Off CUDA it runs uncompiled, which serves only tests."""
    kernel: Any = _compiled() if queries_NHD.is_cuda else flex_attention
    inputs = [part.transpose(0, 1)[None] for part in (queries_NHD, keys_SHD, values_SHD)]
    attended: Tensor = kernel(*inputs, block_mask=mask, scale=scale, enable_gqa=True)
    return attended[0].transpose(0, 1)


@cache
def _compiled() -> Callable[..., Any]:
    return torch.compile(flex_attention, dynamic=True)
