"""The outputs of the linear layers in sampling, kept so that training need not multiply again.

Axes: N nodes of a pass, R recorded nodes, I and O a layer's input and output widths.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparring.engine.patching import replaced_forward
from sparring.engine.tree import Branch, TokenTree

_ABSENT = -1


class Tape:
    """Holds the first `capacity` nodes that are computed for a tree."""

    def __init__(self, tree: TokenTree, layers: Iterable[nn.Linear], capacity: int) -> None:
        self._tree = tree
        self._layers = list(layers)
        self._capacity = capacity
        self._outputs: dict[nn.Linear, Tensor] = {}
        self._row_of: dict[int, int] = {}
        self._length = 0
        self.tokens_replayed = 0

    def recording(self, nodes: Sequence[int]) -> AbstractContextManager[None]:
        """A context for the forward pass over these nodes."""
        start = self._length
        self._length = min(start + len(nodes), self._capacity)
        self._row_of.update(dict.fromkeys(nodes, _ABSENT))  # an evicted node may have had the id
        self._row_of.update(zip(nodes, range(start, self._length), strict=False))
        if start == self._length:
            return nullcontext()
        rows = slice(start, self._length)
        return replaced_forward(
            {layer: partial(self._record, layer, layer.forward, rows) for layer in self._layers}
        )

    def replay(
        self, sequences: Sequence[Sequence[int]], branches: Sequence[Branch]
    ) -> Mapping[nn.Module, Callable[[Tensor], Tensor]]:
        """Stand-ins for the layers in a pass over the branches that spell these sequences."""
        rows = [row for pair in zip(sequences, branches, strict=True) for row in self._rows(*pair)]
        absent = np.flatnonzero(np.equal(rows, _ABSENT))
        if len(absent) == len(rows) or not self._outputs:
            return {}
        self.tokens_replayed += len(rows) - len(absent)
        device = next(iter(self._outputs.values())).device
        rows_N = torch.tensor(rows, device=device).clamp_(min=0)
        absent_rows = torch.from_numpy(absent).to(device)

        def replayed(layer: nn.Linear, inputs: Tensor) -> Tensor:
            recorded = (self._outputs[layer], rows_N, absent_rows)
            outputs: Tensor = _Replayed.apply(inputs, layer.weight, layer.bias, recorded)  # type: ignore[no-untyped-call]
            return outputs

        return {layer: partial(replayed, layer) for layer in self._outputs}

    def _rows(self, tokens: Sequence[int], branch: Branch) -> list[int]:
        path: list[int] = []
        if branch.tokens:
            self._tree.follow(tokens[: len(branch.path)], path)
        found = [self._row_of.get(node, _ABSENT) for node in path[branch.start :]]
        return found + [_ABSENT] * (len(branch.tokens) - len(found))

    def _record(
        self, layer: nn.Linear, forward: Callable[[Tensor], Tensor], rows: slice, inputs: Tensor
    ) -> Tensor:
        outputs_1NO = forward(inputs)
        if layer not in self._outputs:
            self._outputs[layer] = outputs_1NO.new_empty((self._capacity, layer.out_features))
        self._outputs[layer][rows] = outputs_1NO[0, : rows.stop - rows.start]
        return outputs_1NO


class _Replayed(torch.autograd.Function):
    """A linear layer that multiplies only the rows that are not on the tape."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        inputs_1NI, weight_OI, bias, (recorded_RO, rows_N, absent) = arguments
        outputs_1NO: Tensor = recorded_RO[None].index_select(1, rows_N)
        if len(absent):
            outputs_1NO[:, absent] = nn.functional.linear(inputs_1NI[:, absent], weight_OI, bias)
        ctx.save_for_backward(inputs_1NI if weight_OI.requires_grad else None, weight_OI)
        return outputs_1NO

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs_1NI, weight_OI = ctx.saved_tensors
        gradient_NO, wanted = gradients[0][0], ctx.needs_input_grad
        return (
            (gradient_NO @ weight_OI.to(gradient_NO.dtype))[None] if wanted[0] else None,
            gradient_NO.T @ inputs_1NI[0].to(gradient_NO.dtype) if wanted[1] else None,
            gradient_NO.sum(0) if wanted[2] else None,
            None,
        )
