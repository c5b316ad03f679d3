"""The time that a step's necessary multiplies would take at this machine's rate."""

import time

import torch

from sparring.engine.terms import model_input
from sparring.engine.tree import TokenTree

ROWS = 1024


def clock(device):
    """The time once the device has caught up."""
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def multiply_rate(policy, seconds=1.5):
    """FLOPs a second on the model's widest layer, with enough rows and no other work."""
    like = {"dtype": policy.dtype, "device": policy.device}
    rows = ROWS if policy.device.type == "cpu" else 16 * ROWS
    inputs = torch.randn(rows, policy.config.hidden_size, **like)
    weight = torch.randn(policy.config.intermediate_size, policy.config.hidden_size, **like)
    outputs = inputs @ weight.T
    started, count = clock(policy.device), 0
    while (elapsed := clock(policy.device) - started) < seconds:
        torch.mm(inputs, weight.T, out=outputs)
        count += 1
    return 2 * rows * weight.numel() * count / elapsed


def necessary_flops(policy, sampled, trained):
    """For sampling and for training, with each distinct prefix of the segments counted once."""
    body, head = _forward_flops(policy, sampled)
    trained_body, trained_head = _forward_flops(policy, trained)
    # A backward pass costs two forward ones, or one where the weight is frozen.
    return body + head, 3 * trained_body + 2 * trained_head


def linear_flops(policy):
    """Of one token's forward pass, without attention and the output layer."""
    layers = [m for m in policy.model.base_model.modules() if isinstance(m, torch.nn.Linear)]
    return 2 * sum(layer.weight.numel() for layer in layers)


def _forward_flops(policy, segments):
    tree, predicting, ancestors = TokenTree(), set(), 0
    for segment in segments:
        branch = tree.grow(model_input(segment), [])
        predicting.update(branch.path[len(segment.context) - 1 :].tolist())
        ancestors += sum(range(branch.start + 1, len(branch.path) + 1))
    config = policy.config
    linear = len(tree) * linear_flops(policy)
    attention = 4 * ancestors * config.num_hidden_layers * config.hidden_size
    return linear + attention, 2 * len(predicting) * config.hidden_size * config.vocab_size
