"""The outputs of the linear layers in sampling, kept so that training need not multiply again.

Axes: N nodes of a pass, R recorded nodes, I and O a layer's input and output widths.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparring.engine.patching import Patches, replaced_forward
from sparring.engine.tree import Branch, TokenTree

ActivationBuffer = dict[nn.Linear, Tensor]  # room for each layer's outputs, [R, O]
CACHE_SHARE = 5 / 8  # of the memory budget
_ABSENT = -1


def make_buffer(layers: Sequence[nn.Linear], rows: int, dtype: torch.dtype) -> ActivationBuffer:
    """Allocate one table for all layers, so that rows which are never used take no memory."""
    widths = [layer.out_features for layer in layers]
    table = layers[0].weight.new_empty((rows, sum(widths)), dtype=dtype)
    return dict(zip(layers, table.split(widths, dim=1), strict=True))


class ActivationCache:
    """The layers' outputs for a tree's first computed nodes, as many as the buffer has rows."""

    def __init__(self, tree: TokenTree, buffer: ActivationBuffer) -> None:
        self.tokens_replayed = 0
        self._tree = tree
        self._buffer = buffer
        self._first_RO = next(iter(buffer.values()))
        self._row_of: dict[int, int] = {}
        self._length = 0
        self._casts: dict[nn.Linear, Tensor] = {}  # the weights stay fixed while the cache lives

    def recording(self, nodes: Sequence[int]) -> AbstractContextManager[None]:
        """A context that records the forward pass over these nodes."""
        rows = slice(self._length, min(self._length + len(nodes), len(self._first_RO)))
        self._length = rows.stop
        self._row_of.update(dict.fromkeys(nodes, _ABSENT))  # an evicted node may have had the id
        self._row_of.update(zip(nodes, range(rows.start, rows.stop), strict=False))
        if rows.start == rows.stop:
            return nullcontext()

        def record(
            forward: Callable[[Tensor], Tensor], stored_RO: Tensor, inputs: Tensor
        ) -> Tensor:
            outputs_1NO = forward(inputs)
            stored_RO[rows] = outputs_1NO[0, : rows.stop - rows.start]
            return outputs_1NO

        return replaced_forward(
            {layer: partial(record, layer.forward, part) for layer, part in self._buffer.items()}
        )

    def replay(self, sequences: Sequence[Sequence[int]], branches: Sequence[Branch]) -> Patches:
        """Replacement layers that reuse recorded outputs, in a pass over these branches."""
        rows = [row for pair in zip(sequences, branches, strict=True) for row in self._rows(*pair)]
        absent = np.flatnonzero(np.equal(rows, _ABSENT))
        self.tokens_replayed += len(rows) - len(absent)
        rows_N = torch.tensor(rows, device=self._first_RO.device).clamp_(min=0)
        absent_rows = torch.from_numpy(absent).to(rows_N.device)

        def replayed(layer: nn.Linear, inputs: Tensor) -> Tensor:
            if layer not in self._casts:
                self._casts[layer] = layer.weight.detach().to(self._first_RO.dtype)
            recorded = (self._casts[layer], self._buffer[layer], rows_N, absent_rows)
            outputs: Tensor = _Replayed.apply(inputs, layer.weight, layer.bias, recorded)  # type: ignore[no-untyped-call]
            return outputs

        return {layer: partial(replayed, layer) for layer in self._buffer}

    def _rows(self, tokens: Sequence[int], branch: Branch) -> list[int]:
        path: list[int] = []
        if branch.tokens:
            self._tree.follow(tokens[: len(branch.path)], path)
        found = [self._row_of.get(node, _ABSENT) for node in path[branch.start :]]
        return found + [_ABSENT] * (len(branch.tokens) - len(found))


class _Replayed(torch.autograd.Function):
    """A linear layer that multiplies only the rows that are not in the activation cache."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        inputs_1NI, weight_OI, bias, (cast_OI, recorded_RO, rows_N, absent) = arguments
        ctx.save_for_backward(inputs_1NI if weight_OI.requires_grad else None)
        ctx.weights = weight_OI, cast_OI
        if len(absent) == len(rows_N):
            return nn.functional.linear(inputs_1NI, cast_OI, bias)
        outputs_1NO: Tensor = recorded_RO.new_empty((1, len(rows_N), len(weight_OI)))
        torch.index_select(recorded_RO, 0, rows_N, out=outputs_1NO[0])
        if len(absent):
            computed = nn.functional.linear(inputs_1NI[0].index_select(0, absent), cast_OI, bias)
            outputs_1NO[0].index_copy_(0, absent, computed)
        return outputs_1NO

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        [inputs_1NI], (weight_OI, cast_OI) = ctx.saved_tensors, ctx.weights
        gradient_NO, wanted = gradients[0][0], ctx.needs_input_grad
        to_weight_OI = None
        if wanted[1] and weight_OI.grad is not None and weight_OI.dtype == gradient_NO.dtype:
            weight_OI.grad.addmm_(gradient_NO.T, inputs_1NI[0])  # saves a pass over the weights
        elif wanted[1]:
            to_weight_OI = gradient_NO.T @ inputs_1NI[0].to(gradient_NO.dtype)
        to_inputs = (gradient_NO @ cast_OI)[None] if wanted[0] else None
        return to_inputs, to_weight_OI, gradient_NO.sum(0) if wanted[2] else None, None
