"""The memory that training a model would take, from its shape alone."""

import torch
from torch import nn

from sparring.engine import hardware, loading, tuning
from sparring.engine.settings import EngineSettings

_MB = 2**20
_RUNTIME = 1024 * _MB  # the libraries, or a GPU's context, and what the allocator wastes
_FOUR_BIT = 0.53  # bytes a weight, with its share of the scales


def estimate_memory(source: str, settings: EngineSettings) -> dict[str, int | str]:
    """The peak in MB, if episodes fill the budget, and the kind of training that it is for."""
    device = hardware.choose_device(settings)
    size = hardware.choose_dtype(settings, device).itemsize
    kind = tuning.choose_tuning(source, settings, device, anew=True)
    model = loading.load_skeleton(source)
    total = int(model.num_parameters())
    layers = [layer for layer in model.base_model.modules() if isinstance(layer, nn.Linear)]
    if kind == "full":
        frozen = 0 if settings.train_embeddings else model.get_input_embeddings().weight.numel()
        weights, trained = 4 * total, total - frozen
        copies = 0 if size == torch.float32.itemsize else size * total
    else:
        trained = settings.lora_rank * sum(sum(layer.weight.shape) for layer in layers)
        packed = sum(layer.weight.numel() for layer in layers) if kind == "qlora" else 0
        weights, copies = size * (total - packed) + int(_FOUR_BIT * packed) + 4 * trained, 0
    optimizer = 12 * trained  # a gradient and Adam's two moments
    budget = hardware.budget_for(settings, device, weights, optimizer)
    return {"tuning": kind, "memory_mb": (weights + optimizer + copies + budget + _RUNTIME) // _MB}
