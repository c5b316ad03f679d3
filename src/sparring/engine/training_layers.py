"""The layers that replace a model's own in the passes of one backward or scoring call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import nn

from sparring.engine import hardware
from sparring.engine.activations import ActivationCache
from sparring.engine.attention import TreePass
from sparring.engine.linear import QuickLinear
from sparring.engine.patching import Patches, is_plain_linear
from sparring.engine.policy import Policy
from sparring.engine.tree import Branch


class TrainingLayers:
    """Casts each weight once for all passes, and replays `activations`. A GPU needs neither."""

    def __init__(self, policy: Policy, activations: ActivationCache | None) -> None:
        self._swiglus, self._activations = policy.swiglus, activations
        modules = (
            () if hardware.is_accelerator(policy.device) else policy.model.base_model.modules()
        )
        self._casts = {layer: policy.cast(layer) for layer in modules if is_plain_linear(layer)}

    def for_pass(
        self, tree_pass: TreePass, sequences: Sequence[Sequence[int]], branches: Sequence[Branch]
    ) -> Patches:
        """The layers for a pass over these branches. Its attention is replayed too."""
        if replay := self._activations and self._activations.replay(sequences, branches):
            tree_pass.around_attention = replay.attention
        layers: dict[nn.Module, Any] = {
            layer: QuickLinear(layer, cast, replay.linear(layer) if replay else None)
            for layer, cast in self._casts.items()
        }
        return layers | {
            module: partial(swiglu.run, layers[swiglu.down])
            for module, swiglu in self._swiglus.items()
            if swiglu.down in layers
        }
