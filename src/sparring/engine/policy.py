"""An unmodified transformers model, run either over a token tree or in the plain way.

Axes: N nodes, B sequences, T positions, E hidden size, V vocabulary.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from sparring.engine.attention import TREE_ATTENTION, TreePass
from sparring.engine.linear import QuickLinear, quick_linear
from sparring.engine.norms import quick_norms
from sparring.engine.patching import Patches, is_plain_linear, replaced_forward
from sparring.engine.rotary import plain_rotary_sources, quick_rotary
from sparring.engine.swiglu import SwiGlu, find_swiglus


class Policy:
    """The model being trained. Its trained weights stay fp32, and it multiplies in `dtype`."""

    def __init__(self, model: Any, dtype: torch.dtype = torch.float32) -> None:
        self.model = model.eval()  # dropout would make sampler and learner disagree
        self.dtype = dtype
        self.flex = False  # whether large tree passes use FlexAttention
        self.graphs = False  # whether small sampling passes are replayed as CUDA graphs
        self.device: torch.device = model.device
        self.config = model.config.get_text_config()
        # Cohere multiplies its logits, Granite divides them and Gemma caps them.
        factor, divisor = (
            getattr(self.config, k, 1) or 1 for k in ("logit_scale", "logits_scaling")
        )
        self.logit_scale: float = factor / divisor
        self.logit_cap: float | None = getattr(self.config, "final_logit_softcapping", None)
        self._frozen: dict[nn.Linear, tuple[tuple[int, int], QuickLinear]] = {}
        if getattr(self.config, "attn_logit_softcapping", None):
            model.set_attn_implementation("eager")  # the default kernel ignores the cap

    def precision(self) -> AbstractContextManager[Any]:
        """A context in which the model computes in `dtype`."""
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def linear(self, layer: nn.Linear, *, many_passes: bool = False) -> QuickLinear:
        """A layer in `dtype`, for as long as its weight stays. A frozen one is converted once."""
        weight = layer.weight
        if weight.requires_grad or weight.dtype == self.dtype:
            return quick_linear(layer, self.dtype, many_passes=many_passes)
        version = (weight.data_ptr(), weight._version)
        if layer not in self._frozen or self._frozen[layer][0] != version:
            with torch.inference_mode(False):  # sampling's copy serves training too
                self._frozen[layer] = version, quick_linear(layer, self.dtype, many_passes=True)
        return self._frozen[layer][1]

    def tree_hidden(
        self, tree_pass: TreePass, patches: Patches | None = None, *, recompute: float = 0
    ) -> Tensor:
        """The last hidden state of each new node, [N, E]. A share of the layers is recomputed."""
        tree_pass.flex = self.flex
        mlps = {} if torch.is_grad_enabled() else {m: one.infer for m, one in self.swiglus.items()}
        layers = {**self.norms, **mlps, **(patches or {})}

        @contextmanager
        def on_the_tree() -> Iterator[None]:
            own = self.config._attn_implementation
            self.config._attn_implementation = TREE_ATTENTION
            try:
                with replaced_forward(layers), quick_rotary(self._rotary_sources):
                    yield
            finally:
                self.config._attn_implementation = own

        with on_the_tree(), self._recomputing(recompute, on_the_tree), self.precision():
            output = self.model.base_model(
                input_ids=tree_pass.tokens_N[None],
                position_ids=tree_pass.depths_N[None],
                use_cache=False,
                tree_pass=tree_pass,
            )
        hidden_NE: Tensor = output.last_hidden_state[0]
        return hidden_NE

    def logits(self, hidden_NE: Tensor) -> Tensor:
        """The output layer alone, [N, V] in fp32."""
        head = self.model.get_output_embeddings()
        with self.precision():
            if is_plain_linear(head) and not head.weight.requires_grad:
                logits_NV = self.linear(head)(hidden_NE).float()
            else:
                logits_NV = head(hidden_NE).float()
        if self.logit_scale != 1:
            logits_NV.mul_(self.logit_scale)
        if cap := self.logit_cap:
            logits_NV = torch.tanh(logits_NV / cap) * cap
        return logits_NV

    def plain_logits(self, tokens_BT: Tensor, attended_BT: Tensor, *, recompute: bool) -> Tensor:
        """The model's own forward pass over a padded batch, [B, T, V]."""
        with self._recomputing(recompute, nullcontext), self.precision():
            output = self.model(input_ids=tokens_BT, attention_mask=attended_BT, use_cache=False)
        logits_BTV: Tensor = output.logits
        return logits_BTV

    @cached_property
    def norms(self) -> Patches:
        """Faster replacements for the norm layers. They hold references to the layers' weights."""
        return quick_norms(self.model)

    @cached_property
    def swiglus(self) -> dict[nn.Module, SwiGlu]:
        return find_swiglus(self.model)

    @cached_property
    def _rotary_sources(self) -> list[ModuleType]:
        return plain_rotary_sources(self.model)

    def _recomputing(
        self, share: float, context: Callable[[], AbstractContextManager[None]]
    ) -> AbstractContextManager[None]:
        """Activation checkpointing of the first layers, whose turn comes when the rest are freed.

        transformers' own needs training mode, and so dropout. The second run of a layer comes
        later, in the backward pass, so it enters `context` anew.
        """
        modules = self.model.modules() if share and torch.is_grad_enabled() else ()
        recomputed = partial(
            checkpoint, use_reentrant=False, context_fn=lambda: (nullcontext(), context())
        )
        layers = [layer for layer in modules if isinstance(layer, GradientCheckpointingLayer)]
        first = layers[: math.ceil(share * len(layers))]
        return replaced_forward({layer: partial(recomputed, layer.forward) for layer in first})
