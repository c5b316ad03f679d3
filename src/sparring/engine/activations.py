"""What linear layers and attention give in sampling, kept so that training need not multiply again.

Axes: N nodes of a pass, R recorded nodes, O a layer's output width, M folded queries, H heads.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from sparring.engine.attention import Attend, Part, TreePass
from sparring.engine.kernels import Attended
from sparring.engine.linear import Recorded
from sparring.engine.patching import replaced_forward
from sparring.engine.tree import Branch, TokenTree

CACHE_SHARE = 5 / 8  # of the memory budget
# Attention and the layers with wide inputs cost the most for their size, so the cache holds
# theirs for this many times more nodes.
_DEAR_ROWS = 3
_ABSENT = np.iinfo(np.int64).max


class ActivationBuffer:
    """Room for every output of `rows` nodes, and for the dear ones of more."""

    def __init__(self, layers: Sequence[nn.Linear], rows: int, dtype: torch.dtype) -> None:
        self.rows, self.dear_rows = rows, _DEAR_ROWS * rows
        self.attention: dict[int, list[Tensor]] = {}  # by layer, made when it first runs
        self.outputs_RO: dict[nn.Linear, Tensor] = {}
        for is_dear, count in ((True, self.dear_rows), (False, rows)):
            alike = [layer for layer in layers if _is_dear(layer, layers) == is_dear]
            widths = [layer.out_features for layer in alike]
            # One table for them all, so that rows which are never used take no memory.
            table = layers[0].weight.new_empty((count, sum(widths)), dtype=dtype)
            self.outputs_RO |= zip(alike, table.split(widths, dim=1), strict=True)

    @staticmethod
    def row_width(layers: Sequence[nn.Linear], attention: int) -> int:
        """The numbers that it holds for each of `rows`, where attention gives so many a node."""
        dear = attention + sum(one.out_features for one in layers if _is_dear(one, layers))
        return _DEAR_ROWS * dear + sum(
            one.out_features for one in layers if not _is_dear(one, layers)
        )


def _is_dear(layer: nn.Linear, layers: Sequence[nn.Linear]) -> bool:
    return layer.in_features > layers[0].in_features


class ActivationCache:
    """The outputs for a tree's first computed nodes, as many as the buffer has rows."""

    def __init__(self, tree: TokenTree, buffer: ActivationBuffer) -> None:
        self.tokens_replayed = 0
        self._tree = tree
        self._buffer = buffer
        self._row_of: dict[int, int] = {}
        self._length = 0

    def recording(self, tree_pass: TreePass) -> AbstractContextManager[None]:
        """A context that records this forward pass."""
        buffer, start, nodes = self._buffer, self._length, tree_pass.nodes_N.tolist()
        self._length += len(nodes)
        # An evicted node may have had one of these ids.
        self._row_of.update(zip(nodes, range(start, self._length), strict=True))
        if start >= buffer.dear_rows:
            return nullcontext()

        def store(table_RO: Tensor, outputs: Tensor) -> None:
            if (count := min(len(nodes), table_RO.shape[0] - start)) > 0:
                table_RO[start : start + count] = outputs.reshape(len(nodes), -1)[:count]

        def record(layer: nn.Linear, outputs: Tensor) -> None:
            if layer in buffer.outputs_RO:
                store(buffer.outputs_RO[layer], outputs)

        def linear(layer: nn.Linear, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
            record(layer, outputs := forward(inputs))
            return outputs

        def attention(layer: int, attend: Attend) -> Attended:
            parts = attend(None)
            if layer not in buffer.attention:
                buffer.attention[layer] = [
                    part.new_empty((buffer.dear_rows, len(part) // len(nodes), *part.shape[1:]))
                    for part in parts
                ]
            for table, part in zip(buffer.attention[layer], parts, strict=True):
                store(table.flatten(1), part)
            return parts

        tree_pass.around_attention, tree_pass.record = attention, record
        layers = buffer.outputs_RO
        return replaced_forward({one: partial(linear, one, one.forward) for one in layers})

    def replay(
        self, tree_pass: TreePass, sequences: Sequence[Sequence[int]], branches: Sequence[Branch]
    ) -> "Replay":
        """The recorded outputs of a pass over these branches."""
        rows = [row for pair in zip(sequences, branches, strict=True) for row in self._rows(*pair)]
        self.tokens_replayed += sum(row < self._buffer.rows for row in rows)
        return Replay(self._buffer, tree_pass, torch.tensor(rows))

    def _rows(self, tokens: Sequence[int], branch: Branch) -> list[int]:
        path: list[int] = []
        if branch.tokens:
            self._tree.follow(tokens[: len(branch.path)], path)
        found = [self._row_of.get(node, _ABSENT) for node in path[branch.start :]]
        return found + [_ABSENT] * (len(branch.tokens) - len(found))


class Replay:
    """What the buffer holds for the nodes of one pass."""

    def __init__(self, buffer: ActivationBuffer, tree_pass: TreePass, rows_N: Tensor) -> None:
        self._buffer = buffer
        self._places = {  # by a table's length: the nodes' rows in it, and the nodes without one
            length: (rows_N.where(rows_N < length, 0), (rows_N >= length).nonzero()[:, 0])
            for length in (buffer.rows, buffer.dear_rows)
        }
        is_absent_N = rows_N >= buffer.dear_rows
        self._rest: Part | None = tree_pass.part_from(is_absent_N) if is_absent_N.any() else None

    def linear(self, layer: nn.Linear) -> Recorded | None:
        if (table_RO := self._buffer.outputs_RO.get(layer)) is None:
            return None
        rows_N, absent = self._places[len(table_RO)]
        return Recorded(table_RO, rows_N, absent) if len(absent) < len(rows_N) else None

    def attention(self, layer: int, attend: Attend) -> Attended:
        rows_N, rest = self._places[self._buffer.dear_rows][0], self._rest
        if rest and len(rest.rows) == len(rows_N):
            return attend(None)
        parts = [table.index_select(0, rows_N) for table in self._buffer.attention[layer]]
        if rest:
            for part, computed in zip(parts, attend(rest), strict=True):
                part.index_copy_(0, rest.rows, computed.reshape(-1, *part.shape[1:]))
        return parts[0].flatten(0, 1), parts[1].flatten(0, 1)
