"""Linear layers arranged for the few rows of a decoding step."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from sparring.engine.policy import Policy

_FEW_ROWS = 128


@contextmanager
def decoding_layers(policy: Policy) -> Iterator[None]:
    """Cast each weight once, not once a token, for as long as the weights stay fixed."""
    layers = [layer for layer in policy.model.modules() if type(layer) is nn.Linear]
    layers = [layer for layer in layers if "forward" not in vars(layer)]
    try:
        for layer in layers:
            weight = layer.weight.detach().to(policy.dtype)
            vars(layer)["forward"] = partial(_linear, weight, layer.bias)
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    if len(rows) > _FEW_ROWS or not weight.is_cpu or weight.dtype != torch.float32:
        return nn.functional.linear(inputs, weight, bias)
    # CPU BLAS shares a few rows badly among threads, so each thread gets a slice of the weight.
    threads = math.gcd(torch.get_num_threads(), len(weight))
    slices = torch.bmm(rows.expand(threads, -1, -1), weight.unflatten(0, (threads, -1)).mT)
    outputs = slices.transpose(0, 1).reshape(*inputs.shape[:-1], -1)
    return outputs if bias is None else outputs.add_(bias)
