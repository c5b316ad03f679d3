"""The memory that training a model would take, from its shape alone."""

from typing import Any, NamedTuple

import torch
from torch import nn

from sparring.engine import hardware, loading, support, tuning
from sparring.engine.policy import Policy
from sparring.engine.settings import EngineSettings
from sparring.engine.tree_scorer import RECOMPUTED_NODES_PER_NODE

_MB = 2**20
_RUNTIME = 1024 * _MB  # the libraries, or a GPU's context, and what the allocator wastes
_FOUR_BIT = 0.53  # bytes a weight, with its share of the scales
_LARGE_GPU = 80 * 1024 * _MB


class _Bytes(NamedTuple):
    weights: int
    trained: int  # the trained ones among them
    copies: int  # in the precision of the multiplies

    @property
    def optimizer(self) -> int:
        """A gradient and Adam's two half-size moments."""
        return 2 * self.trained


def estimate_memory(source: str, settings: EngineSettings) -> dict[str, int | str]:
    """The tuning that would be chosen, and its peak memory in MB if episodes fill the budget."""
    device = hardware.choose_device(settings)
    kind = tuning.choose_tuning(source, settings, hardware.total_memory(device), anew=True)
    dtype = hardware.choose_dtype(settings, device)
    held = _bytes_of(loading.load_skeleton(source), settings, kind, dtype)
    budget = hardware.budget_for(settings, device, held.weights, held.optimizer)
    peak = held.weights + held.optimizer + held.copies + budget + _RUNTIME
    return {"tuning": kind, "memory_mb": peak // _MB}


def least_gpu_memory(
    source: str, settings: EngineSettings, shards: int, tokens: int, holds_reference: bool
) -> dict[str, int | str]:
    """The MB that a learner and a worker need for one episode of `tokens`.

    Unless the settings decide, the tuning is that which an 80 GB GPU would choose.
    """
    kind = tuning.choose_tuning(source, settings, shards * _LARGE_GPU, anew=True)
    dtype = torch.float32 if settings.precision == "fp32" else torch.bfloat16
    model = loading.load_skeleton(source)
    held, policy = _bytes_of(model, settings, kind, dtype), Policy(model, dtype)
    reference = holds_reference * held.trained
    state = held.weights + held.optimizer + reference
    if shards > 1:  # the embeddings and two layers are whole at a time, with their gradients
        outer = model.get_input_embeddings().weight.numel() * (2 - model.config.tie_word_embeddings)
        layer = (model.num_parameters() - outer) // policy.config.num_hidden_layers
        state += reference  # the present weights are copied while the reference scores
        state = state // shards + (outer + 2 * layer) * (dtype.itemsize + 4)
    else:
        state += held.copies
    activations = tokens * support.activation_bytes_per_token(policy) // RECOMPUTED_NODES_PER_NODE
    cache = tokens * support.cache_bytes_per_token(policy)
    return {
        "tuning": kind,
        # A learner loads the whole model before it is sharded.
        "learner_mb": (max(state + activations, held.weights + held.copies) + _RUNTIME) // _MB,
        "worker_mb": (held.weights + held.copies + cache + _RUNTIME) // _MB,
    }


def _bytes_of(model: Any, settings: EngineSettings, kind: str, dtype: torch.dtype) -> _Bytes:
    total, size = int(model.num_parameters()), dtype.itemsize
    if kind == "full":
        frozen = 0 if settings.train_embeddings else model.get_input_embeddings().weight.numel()
        return _Bytes(4 * total, 4 * (total - frozen), 0 if size == 4 else size * total)
    layers = [layer for layer in model.base_model.modules() if isinstance(layer, nn.Linear)]
    trained = 4 * settings.lora_rank * sum(sum(layer.weight.shape) for layer in layers)
    packed = sum(layer.weight.numel() for layer in layers) if kind == "qlora" else 0
    return _Bytes(size * (total - packed) + int(_FOUR_BIT * packed) + trained, trained, 0)
