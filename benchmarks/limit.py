"""The time that a step's necessary multiplies would take at this machine's rate.

The rate is that of PyTorch's multiply, sampled during the step. Where the C kernels run, theirs is
sampled too, for a stricter limit. Each distinct prefix counts once for sampling and, where there
is an advantage, three times for training. The activation cache spares some of those multiplies, and
the limit is not lowered for that.
"""

import time

import torch

from sparring.engine.native.multiply import can_multiply, multiply_into, pack
from sparring.engine.terms import model_input
from sparring.engine.tree import TokenTree

ROWS = 1024
SECONDS_BETWEEN_SAMPLES = 0.3
MULTIPLIES_PER_SAMPLE = 2


class Meter:
    """Samples the machine's rate between the model's layers, since shared machines drift.

    A sample multiplies by the widest layer's shape, with enough rows. Its time is not the step's.
    """

    def __init__(self, policy):
        self.device, config = policy.device, policy.config
        like = {"dtype": policy.dtype, "device": policy.device}
        rows = ROWS if policy.device.type == "cpu" else 64 * ROWS
        self.inputs = torch.randn(rows, config.hidden_size, **like)
        self.weight = torch.randn(config.intermediate_size, config.hidden_size, **like)
        self.outputs = self.inputs @ self.weight.T
        self.multiplies = [lambda: torch.mm(self.inputs, self.weight.T, out=self.outputs)]
        if can_multiply(policy.dtype, self.weight):
            packed = pack(self.weight.T, policy.dtype)
            self.multiplies.append(lambda: multiply_into(self.outputs, self.inputs, packed))
        self._restart()
        self._sample()
        if policy.device.type == "cpu":  # a GPU's rate is steady, and a graph cannot pause
            for layer in policy.model.base_model.layers:
                layer.register_forward_hook(self._on_layer)

    def lap(self):
        """The seconds since the last lap, and PyTorch's and the best FLOPs a second in them."""
        self._sample()
        seconds = self._clock() - self.started - sum(self.spent)
        flops = 2 * len(self.inputs) * self.weight.numel() * MULTIPLIES_PER_SAMPLE * self.samples
        rates = flops / self.spent[0], flops / min(self.spent)
        self._restart()
        return seconds, *rates

    def _restart(self):
        self.started, self.spent, self.samples = self._clock(), [0.0] * len(self.multiplies), 0

    def _on_layer(self, layer, inputs, hidden):
        self._sample_if_due()
        if hidden.requires_grad:
            hidden.register_hook(self._sample_if_due)

    def _sample_if_due(self, *_):
        if time.perf_counter() - self.last_sample > max(SECONDS_BETWEEN_SAMPLES, 5 * self.cost):
            self._sample()

    def _sample(self):
        started = self._clock()
        for index, multiply in enumerate(self.multiplies):
            before = self._clock()
            for _ in range(MULTIPLIES_PER_SAMPLE):
                multiply()
            self.spent[index] += self._clock() - before
        self.last_sample = self._clock()
        self.cost = self.last_sample - started
        self.samples += 1

    def _clock(self):
        if self.device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()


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
