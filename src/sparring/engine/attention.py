"""Attention in which each node of a token tree sees its ancestors.

Axes: N new nodes, M folded queries, S stored nodes, H heads, D head size.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from sparring.engine import hardware, kernels
from sparring.engine.cuda import flex
from sparring.engine.kernels import Attended
from sparring.engine.native.attention import Tiling, can_attend
from sparring.engine.tiles import Layout, lay_out
from sparring.engine.tree import Branch

TREE_ATTENTION = "sparring_tree"


class UnsupportedAttention(Exception):
    """The model attends in a way that the tree does not reproduce."""


class KeyValueStore(Protocol):
    """Holds the keys and values of nodes computed earlier."""

    def merge(
        self, layer: int, nodes_N: Tensor, keys_NHD: Tensor, values_NHD: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Add the new nodes, and return all keys and values with a row for each node id."""


class Part(NamedTuple):
    """Some of the nodes of a pass."""

    tree_pass: "TreePass"
    rows: Tensor


Attend = Callable[[Part | None], Attended]  # computes a layer's attention for a part, or for all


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
        self.constant = 0  # leading nodes that need no gradient
        self.around_attention: Callable[[int, Attend], Attended] = lambda _, attend: attend(None)
        self.record: Callable[[nn.Linear, Tensor], None] | None = None  # takes layers' outputs
        self.windows: dict[Any, int | None] = {}  # by attention module, in the order that they ran
        self._branches = branches
        self._flex_mask: flex.FlexMask | None = None
        self._layouts: dict[tuple[int | None, int], Layout] = {}
        self._tilings: dict[tuple[int | None, int], Tiling] = {}

    def attend(
        self,
        queries_NHD: Tensor,
        keys_SHD: Tensor,
        values_SHD: Tensor,
        window: int | None,
        scale: float | None,
        cap: float | None = None,
        layer: int = 0,
    ) -> Tensor:
        """Each query's attention to its ancestors, [N, H, D]."""
        if self.flex and not cap and len(queries_NHD) > flex.BLOCK:  # one block compiles anew
            if self._flex_mask is None:
                self._flex_mask = flex.FlexMask(self._branches, len(keys_SHD), keys_SHD.device)
            mask = self._flex_mask.blocks(window)
            return flex.attend(queries_NHD, keys_SHD, values_SHD, mask, scale)
        if not cap and can_attend(queries_NHD, keys_SHD, values_SHD):
            inputs = (part.contiguous() for part in (queries_NHD, keys_SHD, values_SHD))
            return self._attend_natively(window, scale, layer, *inputs)
        count, heads, size = queries_NHD.shape
        repeats = heads // keys_SHD.shape[1]
        split = not cap and not hardware.is_accelerator(keys_SHD.device)
        queries_MHD = queries_NHD.view(count, -1, repeats, size).transpose(1, 2).flatten(0, 1)
        queries_MHD, tables = (
            queries_MHD.contiguous(),
            (keys_SHD.contiguous(), values_SHD.contiguous()),
        )

        def layout(tree_pass: TreePass) -> Layout:
            return tree_pass._layout(window, repeats, keys_SHD, split)

        def compute(part: Part | None) -> Attended:
            chosen_MHD = queries_MHD
            if part:
                chosen_MHD = queries_MHD.detach().unflatten(0, (count, -1))[part.rows].flatten(0, 1)
            return kernels.cpu_attention(
                chosen_MHD, *tables, layout(part.tree_pass if part else self), scale
            )

        if split:
            attended = self.around_attention(layer, compute)
            attended_MHD = kernels.with_gradients(
                attended, queries_MHD, *tables, layout(self), scale
            )
        else:
            attended_MHD = kernels.portable_attention(
                queries_MHD, *tables, layout(self), scale, cap
            )
        return attended_MHD.view(count, repeats, -1, size).transpose(1, 2).flatten(1, 2)

    def part_from(self, is_wanted_N: Tensor) -> Part:
        """Each branch from its first wanted node on. At least one must be wanted."""
        lengths = [len(branch.tokens) for branch in self._branches]
        kept = [wanted.cumsum(0) > 0 for wanted in is_wanted_N.split(lengths)]
        tails = [
            Branch(branch.path, branch.tokens[int((~is_kept).sum()) :])
            for branch, is_kept in zip(self._branches, kept, strict=True)
        ]
        return Part(
            TreePass(tails, self.store, self.nodes_N.device), torch.cat(kept).nonzero()[:, 0]
        )

    def _attend_natively(
        self, window: int | None, scale: float | None, layer: int, *inputs: Tensor
    ) -> Tensor:
        queries_NHD, keys_SHD, values_SHD = inputs
        kind = window, queries_NHD.shape[1] // keys_SHD.shape[1]

        def tiling(tree_pass: TreePass) -> Tiling:
            if kind not in tree_pass._tilings:
                tree_pass._tilings[kind] = Tiling(tree_pass._branches, *kind, tree_pass.constant)
            return tree_pass._tilings[kind]

        def compute(part: Part | None) -> Attended:
            tree_pass, chosen_NHD = self, queries_NHD
            if part:
                tree_pass, chosen_NHD = part.tree_pass, queries_NHD.detach()[part.rows]
            return tiling(tree_pass).attend(chosen_NHD, keys_SHD, values_SHD, scale)

        return tiling(self).with_gradients(self.around_attention(layer, compute), *inputs, scale)

    def _layout(self, window: int | None, repeats: int, like: Tensor, split: bool) -> Layout:
        if (layout := self._layouts.get((window, repeats))) is None:
            layout = lay_out(self._branches, window, repeats, like, split=split)
            if layout.prefix and layout.prefix.stop <= self.constant:
                layout = replace(layout, is_prefix_constant=True)
            self._layouts[window, repeats] = layout
        return layout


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
    softcap: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """The function that transformers calls in every attention layer, with [1, H, N, D] inputs."""
    if tree_pass is None:
        raise UnsupportedAttention("its layers do not pass arguments on to their attention")
    if options.get("s_aux") is not None:
        raise UnsupportedAttention("its attention uses sinks")
    tree_pass.windows[module] = sliding_window
    layer = list(tree_pass.windows).index(module)
    queries_NHD, keys_NHD, values_NHD = (
        part.squeeze(0).transpose(0, 1).to(value.dtype) for part in (query, key, value)
    )
    keys_SHD, values_SHD = tree_pass.store.merge(layer, tree_pass.nodes_N, keys_NHD, values_NHD)
    attended = tree_pass.attend(
        queries_NHD, keys_SHD, values_SHD, sliding_window, scaling, softcap, layer
    )
    return attended[None], None


AttentionInterface.register(TREE_ATTENTION, tree_attention)
