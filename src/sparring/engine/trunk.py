"""The prefix that all subtrees share, at the cost of one pass however long it is.

Axes: N nodes, H key-value heads, D head size.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sparring.engine.attention import TreePass
from sparring.engine.cache import KeysValues, NodeCache
from sparring.engine.policy import Policy
from sparring.engine.training_layers import TrainingLayers
from sparring.engine.tree import Branch, batch_branches, shared_length
from sparring.segments import LossTerm


def common_context(terms: Sequence[LossTerm]) -> tuple[int, ...]:
    """The longest prefix that every segment shares and none has loss on."""
    contexts = [segment.context[:-1] for term in terms for segment in term.segments] or [()]
    return contexts[0][: shared_length(min(contexts), max(contexts))]


class Continuation:
    """The key-value store for a pass whose nodes follow the trunk's first `length`."""

    def __init__(self, trunk: KeysValues, length: int) -> None:
        self.added: dict[int, tuple[Tensor, Tensor]] = {}
        self._trunk = trunk
        self._length = length

    def merge(
        self, layer: int, nodes_N: Tensor, keys_NHD: Tensor, values_NHD: Tensor
    ) -> tuple[Tensor, Tensor]:
        self.added.setdefault(layer, (keys_NHD, values_NHD))
        if not self._length:
            return keys_NHD, values_NHD
        keys, values = (part[: self._length].to(keys_NHD.dtype) for part in self._trunk[layer])
        return torch.cat([keys, keys_NHD]), torch.cat([values, values_NHD])


class Trunk:
    """The shared prefix's keys and values, usually the sampler's own, without activations.

    Gradients gather on them while the subtrees run. Then they go back through the trunk, a chunk
    at a time from its end, so that a trunk of any length fits the budget. A `constant` one
    takes none.
    """

    def __init__(
        self,
        policy: Policy,
        tokens: tuple[int, ...],
        chunk_size: int,
        known: KeysValues | None,
        layers: TrainingLayers,
        *,
        constant: bool = False,
    ) -> None:
        self.tokens = tokens
        self.is_constant = constant
        self.tokens_computed = 0
        self._policy = policy
        self._training_layers = layers
        whole = Branch(np.arange(len(tokens)), tokens)
        self._chunks = [chunk for [chunk] in batch_branches([whole], chunk_size)]
        self._layers = (known or self._compute()) if tokens else []
        if not constant:
            self._layers = [
                (keys.float().requires_grad_(), values.float().requires_grad_())
                for keys, values in self._layers
            ]

    def store(self) -> Continuation:
        """The key-value store for a subtree's pass."""
        return Continuation(self._layers, len(self.tokens))

    def backward(self) -> None:
        """Backpropagate the gradients that the subtrees left on the keys and values."""
        if not any(part.grad is not None for layer in self._layers for part in layer):
            return
        for chunk in reversed(self._chunks):
            store = Continuation(self._layers, chunk.start)
            self._run(chunk, store)
            reached = [
                (added, whole.grad[chunk.start : len(chunk.path)].to(added.dtype, copy=True))
                for layer, parts in enumerate(self._layers)
                for added, whole in zip(store.added[layer], parts, strict=True)
                if added.requires_grad and whole.grad is not None
            ]
            store.added.clear()
            torch.autograd.backward([a for a, _ in reached], [g for _, g in reached])

    @torch.no_grad()
    def _compute(self) -> KeysValues:
        cache = NodeCache(len(self.tokens))
        cache.reserve(len(self.tokens))
        for chunk in self._chunks:
            self._run(chunk, cache)
        return cache.keys_values(list(range(len(self.tokens))))

    def _run(self, chunk: Branch, store: Continuation | NodeCache) -> None:
        tree_pass = TreePass([chunk], store, self._policy.device)
        patches = self._training_layers.for_pass(
            tree_pass, [self.tokens], [chunk], tree_pass.nodes_N[:0]
        )
        self._policy.tree_hidden(tree_pass, patches)
        self.tokens_computed += len(chunk.tokens)
