"""Linear layers for a stretch in which the weights stay fixed.

Axes: N rows, R recorded rows, I and O a layer's input and output widths.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sparring.engine.native import multiply as native
from sparring.engine.scratch import scratch

_FEW_ROWS = 1024


def _multiply(rows_NI: Tensor, matrix_IO: Tensor) -> Tensor:
    """CPU BLAS has every thread read the whole matrix, so with few rows each gets a slice."""
    if len(rows_NI) > _FEW_ROWS or not matrix_IO.is_cpu or matrix_IO.dtype != torch.float32:
        return rows_NI @ matrix_IO
    threads = math.gcd(torch.get_num_threads(), matrix_IO.shape[1])
    slices = matrix_IO.unflatten(1, (threads, -1)).transpose(0, 1)
    products = scratch("products", rows_NI.dtype, threads, len(rows_NI), slices.shape[2])
    return torch.cat(torch.bmm(rows_NI.expand(threads, -1, -1), slices, out=products).unbind(), 1)


class Recorded(NamedTuple):
    """Where the rows of a pass are among a layer's outputs in sampling."""

    outputs_RO: Tensor
    rows_N: Tensor
    absent: Tensor  # the rows of the pass that are not there


def quick_linear(layer: nn.Linear, dtype: torch.dtype, *, many_passes: bool) -> "QuickLinear":
    """The fastest form of a layer. Only for `many_passes` is a packed copy worth its memory."""
    weight_OI = layer.weight.detach()
    if not native.can_multiply(dtype, weight_OI):
        return QuickLinear(layer, weight_OI.to(dtype), dtype)
    packed = native.pack(weight_OI.T, dtype) if many_passes and weight_OI.dtype != dtype else None
    return NativeLinear(layer, weight_OI, dtype, packed=packed)


@dataclass(frozen=True)
class QuickLinear:
    """A layer with its weight cast once. It multiplies only the rows that are not `recorded`."""

    layer: nn.Linear
    weight_OI: Tensor
    dtype: torch.dtype
    recorded: Recorded | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        rows_NI = inputs.reshape(-1, inputs.shape[-1]).to(self.dtype)
        if torch.is_grad_enabled():
            outputs_NO = _Linear.apply(self, self.layer.weight, self.layer.bias, rows_NI)  # type: ignore[no-untyped-call]
        else:
            outputs_NO = self.outputs(rows_NI)
        outputs: Tensor = outputs_NO.view(*inputs.shape[:-1], len(self.weight_OI))
        return outputs

    def outputs(self, *parts: Tensor, join: Callable[..., Tensor] = lambda rows: rows) -> Tensor:
        """The outputs for the inputs `join(*parts)`, without a gradient."""
        if not self.recorded:
            return self._multiplied(join(*parts))
        outputs_RO, rows_N, absent = self.recorded
        outputs_NO = outputs_RO.index_select(0, rows_N)
        if len(absent):
            rows_NI = join(*(part.index_select(0, absent) for part in parts))
            outputs_NO.index_copy_(0, absent, self._multiplied(rows_NI))
        return outputs_NO

    def to_inputs(self, gradient_NO: Tensor) -> Tensor:
        return _multiply(gradient_NO, self.weight_OI)

    def to_weight(self, gradient_NO: Tensor, rows_NI: Tensor) -> Tensor | None:
        """The weight's gradient, or None if it was added to an earlier one, which saves a copy."""
        if (total_OI := self.layer.weight.grad) is None or total_OI.dtype != gradient_NO.dtype:
            return gradient_NO.T @ rows_NI
        total_OI.addmm_(gradient_NO.T, rows_NI)
        return None

    def _multiplied(self, rows_NI: Tensor) -> Tensor:
        if self.layer.bias is not None and self.dtype != torch.float32:
            return nn.functional.linear(rows_NI, self.weight_OI, self.layer.bias)  # rounds once
        outputs_NO = _multiply(rows_NI, self.weight_OI.T)
        return outputs_NO if self.layer.bias is None else outputs_NO.add_(self.layer.bias)


@dataclass(frozen=True)
class NativeLinear(QuickLinear):
    """It rounds the weight as it multiplies, and sums the weight's gradient in fp32."""

    packed: native.Packed | None = None

    @property
    def weight_IO(self) -> Tensor | native.Packed:
        return self.packed or self.weight_OI.T

    def to_inputs(self, gradient_NO: Tensor) -> Tensor:
        return native.multiply(gradient_NO.to(self.dtype), self.weight_OI)

    def to_weight(self, gradient_NO: Tensor, rows_NI: Tensor) -> Tensor | None:
        if (total_OI := self.layer.weight.grad) is None:
            return gradient_NO.T @ rows_NI
        native.add_product(gradient_NO, rows_NI, total_OI)
        return None

    def _multiplied(self, rows_NI: Tensor) -> Tensor:
        return native.multiply(rows_NI, self.weight_IO, self.layer.bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        ctx.linear, weight_OI, _, rows_NI = arguments
        ctx.save_for_backward(rows_NI if weight_OI.requires_grad else None)
        outputs_NO: Tensor = ctx.linear.outputs(rows_NI)
        return outputs_NO

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        [rows_NI], [gradient_NO], wanted = ctx.saved_tensors, gradients, ctx.needs_input_grad
        return (
            None,
            ctx.linear.to_weight(gradient_NO, rows_NI) if wanted[1] else None,
            gradient_NO.sum(0) if wanted[2] else None,
            ctx.linear.to_inputs(gradient_NO) if wanted[3] else None,
        )
