"""Tree attention as one block-sparse FlexAttention kernel.

Axes: N new nodes, S stored nodes, Q and K blocks of those, H heads, D head size.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch._dynamo
import torch.fx.experimental._config
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from sparring.engine.cuda.ancestry import ancestry_of
from sparring.engine.tree import Branch

BLOCK = 128
_KERNELS = 64  # for all the models of a process; PyTorch allows eight


class FlexMask:
    """The ancestor mask, in the form that FlexAttention takes."""

    def __init__(self, branches: Sequence[Branch], stored: int, device: torch.device) -> None:
        tables = ancestry_of(branches, stored)
        self._tables = [torch.tensor(table, dtype=torch.int32, device=device) for table in tables]
        self._extremes = [_extremes(table) for table in tables]
        self._masks: dict[int | None, BlockMask] = {}

    def blocks(self, window: int | None) -> BlockMask:
        """The mask for layers that look back `window` positions, or all the way."""
        if window not in self._masks:
            first_S, last_S, depth_S, rank_N, depth_N = self._tables
            reach = window or len(depth_S)
            limit = depth_S.new_tensor(reach)  # a number would be compiled in

            def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
                on_path = (first_S[key] <= rank_N[query]) & (rank_N[query] <= last_S[key])
                distance = depth_N[query] - depth_S[key]
                return on_path & (distance >= 0) & (distance < limit)

            some_QK, all_QK = self._visible_blocks(reach)
            all_QK[-1] = all_QK[:, -1] = False  # as in PyTorch's masks: they may be ragged
            self._masks[window] = BlockMask.from_kv_blocks(
                *_listed(some_QK & ~all_QK, depth_N.device),
                *_listed(all_QK, depth_N.device),
                BLOCK_SIZE=BLOCK,
                mask_mod=sees,
                seq_lengths=(len(depth_N), len(depth_S)),
            )
        return self._masks[window]

    def _visible_blocks(self, reach: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The blocks in which some query may see some key, and those in which all see all.

        PyTorch would find out from the whole mask, whose size is the square of the tree's.
        """
        first_2K, last_2K, depth_2K, rank_2Q, depth_2Q = self._extremes

        def holds(small: int, large: int) -> NDArray[np.bool_]:
            """The rule's four comparisons, each with these extremes on its two sides."""
            visible_QK: NDArray[np.bool_] = (
                (first_2K[small] <= rank_2Q[large, :, None])
                & (rank_2Q[small, :, None] <= last_2K[large])
                & (depth_2K[small] <= depth_2Q[large, :, None])
                & (depth_2Q[small, :, None] < depth_2K[large] + reach)
            )
            return visible_QK

        return holds(0, 1), holds(1, 0)


def _extremes(table: NDArray[np.int64]) -> NDArray[np.int64]:
    starts = np.arange(0, len(table), BLOCK)
    return np.stack([np.minimum.reduceat(table, starts), np.maximum.reduceat(table, starts)])


def _listed(chosen_QK: NDArray[np.bool_], device: torch.device) -> tuple[Tensor, Tensor]:
    """BlockMask's form: each query block's count of chosen key blocks, and their indices first."""
    parts = chosen_QK.sum(1), np.argsort(~chosen_QK, axis=1, kind="stable")
    counts, order = (torch.tensor(p[None, None], dtype=torch.int32, device=device) for p in parts)
    return counts, order


def attend(
    queries_NHD: Tensor, keys_SHD: Tensor, values_SHD: Tensor, mask: BlockMask, scale: float | None
) -> Tensor:
    """Attention's output, [N, H, D]. It is compiled about once for each kind of gradient mode."""
    # The compiler would make a kernel for each way of being a view, and for sizes that are equal.
    inputs = [
        part
        if part._base is None and part.is_contiguous()
        else part.clone(memory_format=torch.contiguous_format)
        for part in (queries_NHD, keys_SHD, values_SHD)
    ]
    shapes: Any = torch.fx.experimental._config
    with shapes.patch(use_duck_shape=False), torch._dynamo.config.patch(recompile_limit=_KERNELS):
        attended_NHD: Tensor = _compiled(queries_NHD.device.type)(*inputs, mask, scale)
    return attended_NHD


def _attend(
    queries_NHD: Tensor, keys_SHD: Tensor, values_SHD: Tensor, mask: BlockMask, scale: float | None
) -> Tensor:
    query, key, value = (p.transpose(0, 1)[None] for p in (queries_NHD, keys_SHD, values_SHD))
    attended: Any = flex_attention(query, key, value, None, mask, scale, enable_gqa=True)
    attended_NHD: Tensor = attended[0].transpose(0, 1)
    return attended_NHD


@cache
def _compiled(device: str) -> Callable[..., Any]:
    """With `fullgraph`, too many kernels raise an error. Without, it would run unfused."""
    backend = "inductor" if device == "cuda" else "eager"  # which serves only tests
    return torch.compile(_attend, dynamic=True, fullgraph=True, backend=backend)
