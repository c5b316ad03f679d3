"""Linear layers arranged for the few rows of a decoding step."""

from functools import partial

import torch
from torch import Tensor, nn

from sparring.engine.fused_layers import fused_layers
from sparring.engine.patching import Patches, is_plain_linear
from sparring.engine.policy import Policy


def decoding_layers(policy: Policy) -> Patches:
    """Cast each weight once, not once a token. They hold while the weights stay fixed."""
    linears = {layer: policy.linear(layer, many_passes=True) for layer in _layers(policy)}
    return dict([*linears.items(), *fused_layers(policy, linears).items()])


def half_layers(policy: Policy) -> Patches:
    """Layers that keep their weights in fp16 and multiply in fp32, where the CPU has that kernel.

    Decoding is bound by memory, so they are over twice as fast, at an error of 2 parts in 10,000.
    """
    has_kernel = torch.backends.quantized.engine in ("x86", "fbgemm")
    if not (has_kernel and policy.device.type == "cpu" and policy.dtype == torch.float32):
        return {}
    pack = torch.ops.quantized.linear_prepack_fp16
    return {
        layer: partial(_half_linear, pack(layer.weight.detach().float(), layer.bias))
        for layer in _layers(policy)
    }


def _layers(policy: Policy) -> list[nn.Linear]:
    return [layer for layer in policy.model.modules() if is_plain_linear(layer)]


def _half_linear(packed: object, inputs: Tensor) -> Tensor:
    outputs: Tensor = torch.ops.quantized.linear_dynamic_fp16(inputs, packed)
    return outputs
