"""Choices that follow from the machine: device, precision and memory budget."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
import torch

from sparring.engine.native import library
from sparring.errors import InputError

if TYPE_CHECKING:  # benchmarks/gpu.py runs the engine without pydantic
    from sparring.engine.settings import EngineSettings

PRECISION_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16"}
_MB = 2**20
_USUAL_SIZE = 4224 * _MB  # with the libraries and the heap's holes, a run then stays under 6 GB
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALLOCATION_FAILURES = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")


def choose_device(settings: EngineSettings) -> torch.device:
    """An accelerator where there is one, unless the settings say otherwise."""
    found = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if settings.device == "auto":
        return torch.device(next(name for name in found if found[name]))
    if not found[settings.device]:
        raise InputError(
            f"'engine.device' is '{settings.device}', but PyTorch finds none. Set it to 'cpu'."
        )
    return torch.device(settings.device)


def is_accelerator(device: torch.device) -> bool:
    return device.type != "cpu"


def choose_dtype(settings: EngineSettings, device: torch.device) -> torch.dtype:
    """bf16 only where the hardware makes it faster; emulated, it is many times slower."""
    if settings.precision != "auto":
        native = settings.precision == "bf16"
    elif device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and _cpu_gains_from_bf16()
    return torch.bfloat16 if native else torch.float32


def _cpu_gains_from_bf16() -> bool:
    """Whether bf16 beats fp32 here. Intel needs AMX for that; its AVX-512 bf16 is slower.

    A timing would also tell, but might choose otherwise when a run resumes.
    """
    cpu = torch.cpu.get_capabilities()
    intel = "intel" in str(cpu.get("cpu_name")).lower()
    return bool(cpu.get("amx_bf16" if intel else "avx512_bf16"))


def total_memory(device: torch.device) -> int:
    """The bytes that the device has, or that a container may use of them."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # absent, or "max"
        return min(total, int(_CONTAINER_LIMIT.read_text()))
    return total


def choose_budget(
    settings: EngineSettings, device: torch.device, model: torch.nn.Module, shards: int = 1
) -> int:
    """Bytes for the activation cache, plus the KV cache in sampling or activations in training."""
    weights = list(model.parameters())
    optimizer = 2 * sum(weight.nbytes for weight in weights if weight.requires_grad)
    held = sum(weight.nbytes for weight in weights)
    return budget_for(settings, device, held // shards, optimizer // shards)


def budget_for(settings: EngineSettings, device: torch.device, weights: int, optimizer: int) -> int:
    """The budget in bytes. It follows total memory, not free, so a resumed run cuts trees alike."""
    if settings.memory_mb is not None:
        return settings.memory_mb * _MB
    total = total_memory(device)
    spare = total - weights - optimizer
    if device.type != "cpu":
        return max(spare // 2, 512 * _MB)
    # On a CPU, passes over several hundred tokens are no faster; only the activation cache gains.
    # Full training is short of memory as it is, so a large model gets less for it.
    least = weights * 3 // 4 if optimizer > weights else weights * 3
    enough = max(least, _USUAL_SIZE - weights - optimizer, 1024 * _MB)
    if choose_dtype(settings, device) == torch.bfloat16:
        enough = enough * 2 // 3  # about what a token takes
        if library.is_built(torch.bfloat16):  # then training holds no cast of the weights
            enough = max(enough, 1024 * _MB)
    return max(min(enough, total // 4, spare // 2), 256 * _MB)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed. Only CUDA has an exception class for it."""
    by_class = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return by_class or any(phrase in str(error) for phrase in _ALLOCATION_FAILURES)
