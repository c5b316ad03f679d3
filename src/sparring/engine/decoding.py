"""Linear layers arranged for the few rows of a decoding step."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from sparring.engine.policy import Policy

_FEW_ROWS = 256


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
    # With few rows, CPU BLAS is up to twice as fast when the weight is the left operand.
    outputs = torch.mm(weight, rows.T).T.contiguous().view(*inputs.shape[:-1], -1)
    return outputs if bias is None else outputs.add_(bias)
