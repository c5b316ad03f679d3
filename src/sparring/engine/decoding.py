"""Linear layers arranged for the few rows of a decoding step."""

import math
from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor, nn

from sparring.engine.patching import is_plain_linear, replaced_forward
from sparring.engine.policy import Policy

_FEW_ROWS = 384


def decoding_layers(policy: Policy) -> AbstractContextManager[None]:
    """Cast each weight once, not once a token, for as long as the weights stay fixed."""
    return replaced_forward(
        {
            layer: partial(_linear, policy.cast(layer), layer.bias)
            for layer in policy.model.modules()
            if is_plain_linear(layer)
        }
    )


def _linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    if len(rows) > _FEW_ROWS or not weight.is_cpu or weight.dtype != torch.float32:
        return nn.functional.linear(inputs, weight, bias)
    # CPU BLAS shares a few rows badly among threads, so each thread gets a slice of the weight.
    threads = math.gcd(torch.get_num_threads(), len(weight))
    slices = torch.bmm(rows.expand(threads, -1, -1), weight.unflatten(0, (threads, -1)).mT)
    outputs = slices.transpose(0, 1).reshape(*inputs.shape[:-1], -1)
    return outputs if bias is None else outputs.add_(bias)
