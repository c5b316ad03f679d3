"""Tree attention through `attention.c`.

Axes: N new nodes, S stored nodes, H query heads, G key-value heads, D head size.
"""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.engine.native.library import call, takes
from sparring.engine.tree import Branch, batch_branches

_TILE = 64  # queries, a bit each
_LARGEST_HEAD = 256
_LOW_BITS = np.array([2**count - 1 for count in range(_TILE + 1)], dtype=np.uint64)


def can_attend(queries_NHD: Tensor, keys_SGD: Tensor, values_SGD: Tensor) -> bool:
    (_, heads, size), dtype = queries_NHD.shape, queries_NHD.dtype
    alike = keys_SGD.shape == values_SGD.shape and keys_SGD.dtype == values_SGD.dtype == dtype
    fits = size <= _LARGEST_HEAD and heads <= _TILE * keys_SGD.shape[1]
    return alike and fits and takes(dtype, queries_NHD, size)


class _Plan(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("starts", "nodes", "seen_by")),
        *((name, ctypes.c_long) for name in ("count", "heads", "repeats", "size", "constant")),
        ("scale", ctypes.c_double),
    )


class Tiling:
    """For each tile of neighbouring queries, its keys, and which of the queries see each."""

    def __init__(
        self, branches: Sequence[Branch], window: int | None, repeats: int, constant: int
    ) -> None:
        self._repeats, self._constant = repeats, constant
        self._count = sum(len(branch.tokens) for branch in branches)
        self._stored = 1 + max(int(branch.path.max()) for branch in branches)
        by_node = np.zeros(self._stored, dtype=np.uint64)
        nodes, seen_by = [], []
        for tile in batch_branches(branches, _TILE // repeats):
            found, row = [], 0  # branch by branch, so that few queries see a run of keys
            for branch in tile:
                path, bits = _seen(branch, window, row, repeats)
                before = by_node[path]
                by_node[path] = before | bits
                found.append(path[before == 0])
                row += len(branch.tokens)
            nodes.append(np.concatenate(found))
            seen_by.append(by_node[nodes[-1]])
            by_node[nodes[-1]] = 0
        starts = np.cumsum([0, *map(len, nodes)])
        self._arrays = (starts, np.concatenate(nodes), np.concatenate(seen_by))
        self._addresses = [array.ctypes.data for array in self._arrays]

    def attend(
        self, queries_NHD: Tensor, keys_SGD: Tensor, values_SGD: Tensor, scale: float | None
    ) -> tuple[Tensor, Tensor]:
        """The result and the log of the softmax's sum, from contiguous tensors."""
        attended_NHD = torch.empty_like(queries_NHD)
        log_sum_NH = queries_NHD.new_empty(queries_NHD.shape[:2], dtype=torch.float32)
        inputs = (queries_NHD, keys_SGD, values_SGD, self._plan(queries_NHD, keys_SGD, scale))
        call(queries_NHD.dtype, "attend", attended_NHD, log_sum_NH, *inputs)
        return attended_NHD, log_sum_NH

    def with_gradients(self, attended: tuple[Tensor, Tensor], *arguments: Any) -> Tensor:
        """The result of `attend` on these arguments, joined to their gradients."""
        if not torch.is_grad_enabled():
            return attended[0]
        attended_NHD: Tensor = _Attention.apply(*arguments, self, attended)  # type: ignore[no-untyped-call]
        return attended_NHD

    def _plan(self, queries_NHD: Tensor, keys_SGD: Tensor, scale: float | None) -> object:
        stored, groups, size = keys_SGD.shape
        if (
            queries_NHD.shape != (self._count, groups * self._repeats, size)
            or stored < self._stored
        ):
            raise RuntimeError(f"{queries_NHD.shape} and {keys_SGD.shape} do not fit the tree")
        sizes = (self._count, groups, self._repeats, size, self._constant)
        return ctypes.byref(_Plan(*self._addresses, *sizes, scale or size**-0.5))


def _seen(
    branch: Branch, window: int | None, row: int, repeats: int
) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
    """The nodes that a branch's queries see, with their bits if it starts at `row` of its tile."""
    path = branch.path[max(0, branch.start + 1 - window) :] if window else branch.path
    count = len(branch.tokens)
    own = np.arange(count - len(path), count)  # each node's place among the queries
    first, end = np.maximum(own, 0), np.minimum(own + window, count) if window else count
    return path, _LOW_BITS[(row + end) * repeats] ^ _LOW_BITS[(row + first) * repeats]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        attended: tuple[Tensor, Tensor] = inputs[5]
        ctx.save_for_backward(*attended, *inputs[:3])
        ctx.scale, ctx.tiling = inputs[3:5]
        return attended[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        _, _, queries_NHD, keys_SGD, _ = saved = ctx.saved_tensors
        threads = torch.get_num_threads()
        copies = threads // math.gcd(threads, keys_SGD.shape[1])
        to_queries_NHD = torch.empty_like(queries_NHD)
        to_tables = keys_SGD.new_zeros((2, copies, *keys_SGD.shape), dtype=torch.float32)
        outputs = (to_queries_NHD, *to_tables, copies, keys_SGD.numel())
        plan = ctx.tiling._plan(queries_NHD, keys_SGD, ctx.scale)
        call(
            queries_NHD.dtype, "attend_backward", *outputs, gradients[0].contiguous(), *saved, plan
        )
        summed = to_tables.sum(1) if copies > 1 else to_tables[:, 0]
        return to_queries_NHD, *summed, None, None, None
