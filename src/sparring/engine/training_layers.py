"""The layers that replace a model's own in the passes of one backward or scoring call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from sparring.engine import hardware
from sparring.engine.activations import ActivationCache
from sparring.engine.attention import TreePass
from sparring.engine.patching import Patches, is_plain_linear
from sparring.engine.policy import Policy
from sparring.engine.tree import Branch


class TrainingLayers:
    """Readies each weight once for all passes, and replays `activations`. A GPU needs neither."""

    def __init__(self, policy: Policy, activations: ActivationCache | None) -> None:
        self._activations = activations
        modules = (
            () if hardware.is_accelerator(policy.device) else policy.model.base_model.modules()
        )
        self._linears = {layer: policy.linear(layer) for layer in modules if is_plain_linear(layer)}
        self._swiglus = {m: one for m, one in policy.swiglus.items() if one.down in self._linears}
        blocks = [
            one for one in policy.model.modules() if isinstance(one, GradientCheckpointingLayer)
        ]
        self._last_mlps = [
            one for block in blocks[-1:] for one in block.children() if one in self._swiglus
        ]

    def for_pass(
        self,
        tree_pass: TreePass,
        sequences: Sequence[Sequence[int]],
        branches: Sequence[Branch],
        needed: Tensor,
    ) -> Patches:
        """The layers for a pass whose hidden states are right in the `needed` rows alone."""
        if replay := self._activations and self._activations.replay(tree_pass, sequences, branches):
            tree_pass.around_attention = replay.attention
        layers: dict[nn.Module, Any] = {
            layer: replace(linear, recorded=replay.linear(layer)) if replay else linear
            for layer, linear in self._linears.items()
        }
        for module, swiglu in self._swiglus.items():
            layers[module] = partial(swiglu.run, layers[swiglu.down])
            if module in self._last_mlps and not replay:  # no other row reads its result
                layers[module] = partial(_on_rows, layers[module], needed.unique())
        return layers


def _on_rows(mlp: Callable[[Tensor], Tensor], rows: Tensor, inputs_1NE: Tensor) -> Tensor:
    outputs = mlp(inputs_1NE.index_select(1, rows))
    return outputs.new_zeros(inputs_1NE.shape).index_copy_(1, rows, outputs)
