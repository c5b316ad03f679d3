"""Choices that follow from the machine: device, precision and memory budget."""

import psutil
import torch

from sparring.engine.settings import EngineSettings
from sparring.errors import InputError

_MB = 2**20


def choose_device(settings: EngineSettings) -> torch.device:
    """CUDA where there is one, unless the settings say otherwise."""
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise InputError("'engine.device' is 'cuda', but PyTorch finds no GPU. Set it to 'cpu'.")
    return torch.device("cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu")


def choose_dtype(settings: EngineSettings, device: torch.device) -> torch.dtype:
    """bf16 only where the hardware has instructions for it; emulated, it is many times slower."""
    if settings.precision != "auto":
        native = settings.precision == "bf16"
    elif device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def choose_budget(settings: EngineSettings, device: torch.device, weight_bytes: int) -> int:
    """Bytes for the KV cache while sampling, and for activations while training.

    It follows total memory, not free memory, so that a resumed run cuts its trees the same way.
    """
    if settings.memory_mb is not None:
        return settings.memory_mb * _MB
    if device.type == "cuda":
        spare = torch.cuda.get_device_properties(device).total_memory - 4 * weight_bytes
        return int(max(spare // 2, 512 * _MB))
    return int(min(psutil.virtual_memory().total // 4, max(1536 * _MB, 3 * weight_bytes)))
