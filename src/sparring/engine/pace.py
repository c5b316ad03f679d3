"""How long a model takes over some work, from its shape and the speed of the machine."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from sparring.engine import hardware, loading, tuning
from sparring.engine.native import library
from sparring.engine.native.attention import Tiling
from sparring.engine.native.multiply import multiply
from sparring.engine.settings import EngineSettings
from sparring.engine.tree import Branch

# Bytes moved for a hidden value, a logit, a weight in decoding and a weight in an update.
# They were set from timings of Granite 4.0 350M.
_FORWARD_BYTES, _LOGIT_BYTES, _PASS_BYTES, _UPDATE_BYTES = 330, 150, 8, 70


class Machine(NamedTuple):
    """A machine's speeds: FLOPs a second in multiplies and attention, bytes a second to memory."""

    multiplies: float
    attention: float
    memory: float


# Two cores with fast bf16. Plans are made for these, so that they are the same everywhere.
REFERENCE = Machine(multiplies=470e9, attention=100e9, memory=30e9)


@dataclass(frozen=True)
class Work:
    """Counts of tokens, which each attend to about `context` others."""

    context: float
    read: float = 0  # computed without a gradient
    drawn: float = 0  # of those, the ones whose next token is drawn
    passes: float = 0  # forward passes in decoding
    trained: float = 0
    with_loss: float = 0  # of those
    updates: float = 0


@dataclass(frozen=True)
class Shape:
    """The sizes of a model that its running time depends on."""

    weights: int  # of its layers
    output: int  # of its output layer
    vocabulary: int
    layers: int
    width: int
    is_adapted: bool

    def seconds(self, work: Work, machine: Machine) -> float:
        """Estimate the time for `work`, from multiplies, attention and memory traffic."""
        cells = self.layers * self.width
        layers = 2 * self.weights / machine.multiplies
        attention = 4 * cells * work.context / machine.attention
        forward = layers + attention + _FORWARD_BYTES * cells / machine.memory
        row = 2 * self.output / machine.multiplies + _LOGIT_BYTES * self.vocabulary / machine.memory
        one_pass = _PASS_BYTES * (self.weights + self.output) / machine.memory
        update = 0 if self.is_adapted else _UPDATE_BYTES * self.weights / machine.memory
        return (
            work.read * forward
            + work.drawn * row
            + work.passes * one_pass
            + work.trained * 3 * forward
            + work.with_loss * 3 * row
            + work.updates * update
        )


def shape_of(source: str, settings: EngineSettings) -> Shape:
    """The shape of a model as it would be trained here. No weight is read."""
    model, device = loading.load_skeleton(source), hardware.choose_device(settings)
    config, output = model.config.get_text_config(), model.get_output_embeddings().weight.numel()
    kind = tuning.choose_tuning(source, settings, hardware.total_memory(device), anew=True)
    return Shape(
        model.num_parameters()
        - output * (1 if getattr(config, "tie_word_embeddings", True) else 2),
        output,
        config.vocab_size,
        config.num_hidden_layers,
        config.hidden_size,
        kind != "full",
    )


def measure_machine(settings: EngineSettings) -> Machine:
    """Time this machine, in under a second."""
    device = hardware.choose_device(settings)
    return _measured(device, hardware.choose_dtype(settings, device))


@cache
def _measured(device: torch.device, dtype: torch.dtype) -> Machine:
    def rate(amount: int, work: Callable[[], torch.Tensor]) -> float:
        times = []
        for _ in range(6):
            started = time.perf_counter()
            work().flatten()[0].item()  # which waits for an accelerator
            times.append(time.perf_counter() - started)
        return amount / sorted(times)[2]

    square = torch.ones(1024, 1024, dtype=dtype, device=device)
    heads, block = square.view(1, 16, 1024, 64), torch.ones(2**25, device=device)
    attend = torch.nn.functional.scaled_dot_product_attention
    memory = rate(2 * block.nbytes, lambda: block.mul_(1.0))
    if library.takes(dtype, square):
        tiling = Tiling([Branch(np.arange(1024), range(1024))], None, 1, 0)
        rows = square.view(1024, 16, 64)
        return Machine(
            rate(2 * 1024**3, lambda: multiply(square, square.T)),
            rate(2 * 1024**3, lambda: tiling.attend(rows, rows, rows, None)[0]),
            2 * memory,  # the C kernels move about half the bytes
        )
    return Machine(
        rate(2 * 1024**3, lambda: square @ square.T),
        rate(4 * 1024**3, lambda: attend(heads, heads, heads)),
        memory,
    )
