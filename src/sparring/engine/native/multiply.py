"""Matrix products through `multiply.c`.

Axes: M rows of the result, N its columns, K the axis that is summed over.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from sparring.engine.native.library import call, takes
from sparring.engine.scratch import scratch

_PLAIN, _TRANSPOSED, _PACKED = range(3)
_PANEL = 64
_LONGEST_SUM = 4096  # a longer sum in bf16 would be rounded more than twice


class Packed(NamedTuple):
    """A right-hand side in the order that the kernel reads it."""

    panels: Tensor
    shape: torch.Size


def can_multiply(dtype: torch.dtype, weight: Tensor) -> bool:
    """Whether the kernel takes a weight and its transpose."""
    is_plain = type(weight.data) is Tensor and weight.is_contiguous()  # not a shard
    is_readable = is_plain and weight.dtype in (dtype, torch.float32)
    return is_readable and takes(dtype, weight, *weight.shape)


def pack(matrix_KN: Tensor, dtype: torch.dtype, purpose: str | None = None) -> Packed:
    """Pack it in `dtype`, into new memory or the scratch tensor for `purpose`."""
    depth, width = matrix_KN.shape
    size = (depth + depth % 2) * (width + -width % _PANEL)
    panels = scratch(purpose, dtype, size) if purpose else matrix_KN.new_empty(size, dtype=dtype)
    call(dtype, "pack", panels, *described(matrix_KN), depth, width)
    return Packed(panels, matrix_KN.shape)


def multiply(left_MK: Tensor, right_KN: Tensor | Packed, bias_N: Tensor | None = None) -> Tensor:
    """The product, in the precision of the left. `right_KN` may be fp32 when that is not."""
    shape = (len(left_MK), right_KN.shape[1])
    if bias_N is None and left_MK.shape[1] <= _LONGEST_SUM:
        return multiply_into(left_MK.new_empty(shape), left_MK, right_KN)
    total_MN = left_MK.new_empty(shape, dtype=torch.float32)
    total_MN[:] = 0 if bias_N is None else bias_N
    return multiply_into(total_MN, left_MK, right_KN, adds=True).to(left_MK.dtype)


def multiply_into(
    result_MN: Tensor, left_MK: Tensor, right_KN: Tensor | Packed, *, adds: bool = False
) -> Tensor:
    left = (left_MK.contiguous(), left_MK.shape[1], _PLAIN)
    return _run(left_MK.dtype, left, left_MK.shape, right_KN, result_MN, adds=adds)


def add_product(left_KM: Tensor, right_KN: Tensor, total_MN: Tensor) -> None:
    """Add `left_KM.T @ right_KN`, for any length of K."""
    left = (pack(left_KM.contiguous(), left_KM.dtype, "left").panels, 0, _PACKED)
    _run(left_KM.dtype, left, left_KM.shape[::-1], right_KN.contiguous(), total_MN, adds=True)


def _run(
    dtype: torch.dtype,
    left: tuple[Tensor, int, int],
    shape: tuple[int, ...],
    right_KN: Tensor | Packed,
    result_MN: Tensor,
    *,
    adds: bool = False,
) -> Tensor:
    (height, depth), (other_depth, width) = shape, right_KN.shape
    if depth != other_depth or result_MN.shape != (height, width) or result_MN.stride(1) != 1:
        raise RuntimeError(f"cannot multiply {shape} by {right_KN.shape} into {result_MN.shape}")
    result = (result_MN, result_MN.stride(0), result_MN.dtype == torch.float32, adds)
    call(dtype, "multiply", *result, *left, *described(right_KN), height, depth, width)
    return result_MN


def described(matrix: Tensor | Packed) -> tuple[Tensor, int, int, int]:
    """A right-hand side as the kernel takes it: its numbers, stride, precision and form."""
    if isinstance(matrix, Packed):
        return matrix.panels, 0, 0, _PACKED
    rows, columns = matrix.stride()
    stride, form = (rows, _PLAIN) if columns == 1 else (columns, _TRANSPOSED)
    return matrix, stride, matrix.dtype == torch.float32, form
