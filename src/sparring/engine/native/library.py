"""Compiles the kernels for this CPU, once, and calls them."""

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

MULTIPLE = 32  # of every width that the kernels take
_FOLDER = Path(__file__).parent
_OPTIONS = ("-O2", "-shared", "-fPIC", "-fopenmp", "-fno-math-errno", "-mavx2", "-mfma")
_AVX512 = ("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl")


class Unavailable(Exception):
    """The kernels suit this machine, but could not be built."""


def is_built(dtype: torch.dtype) -> bool:
    return isinstance(load(dtype), ctypes.CDLL)


def takes(dtype: torch.dtype, like: Tensor, *widths: int) -> bool:
    """Whether the kernels multiply in `dtype` on this tensor's device, and take these widths."""
    fits = like.is_cpu and not any(width % MULTIPLE for width in widths)
    return fits and is_built(dtype)


def call(dtype: torch.dtype, name: str, *arguments: object) -> None:
    """Run a kernel. Nothing checks the arguments, so the caller must have."""
    getattr(load(dtype), name)(*[_as_c(argument) for argument in arguments])


@cache
def load(dtype: torch.dtype) -> ctypes.CDLL | Unavailable | None:
    """The kernels, or why they are missing. None where PyTorch's are the better ones."""
    if (options := _options(dtype)) is None:
        return None
    # Only GCC's threads are the ones that PyTorch has; a second set would fight with them.
    if (compiler := shutil.which("gcc")) is None:
        return Unavailable("gcc is not installed")
    try:
        return ctypes.CDLL(str(_built([compiler, *options])))
    except subprocess.CalledProcessError as error:
        said = [line for line in error.stderr.splitlines() if "error" in line] or [error.stderr]
        return Unavailable(f"gcc failed: {said[0]:.200}")
    except (OSError, RuntimeError) as error:  # no home folder, or a read-only one
        return Unavailable(str(error))


def _options(dtype: torch.dtype) -> tuple[str, ...] | None:
    cpu = torch.cpu.get_capabilities()
    if sys.platform != "linux" or not (cpu.get("avx2") and cpu.get("fma3")):
        return None
    if dtype == torch.float32:
        return _OPTIONS + _AVX512 if cpu.get("avx512_vl") else _OPTIONS
    if dtype == torch.bfloat16 and cpu.get("avx512_bf16") and not cpu.get("amx_bf16"):
        return (*_OPTIONS, *_AVX512, "-mavx512bf16", "-DBF16")
    return None


def _built(command: list[str]) -> Path:
    sources = sorted(_FOLDER.glob("*.[ch]"))
    digest = hashlib.sha256(repr([command, *map(Path.read_bytes, sources)]).encode()).hexdigest()
    # Not from platformdirs, which benchmarks/gpu.py must run without.
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    path = caches / "sparring" / f"kernels-{digest:.16}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as folder:  # another process may be building too
            draft, units = Path(folder, path.name), [_FOLDER / "attention.c", _FOLDER / "layers.c"]
            arguments = [*command, *map(str, units), "-o", str(draft), "-lm"]
            subprocess.run(arguments, check=True, capture_output=True, text=True)
            draft.replace(path)
    return path


def _as_c(argument: object) -> object:
    if isinstance(argument, Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return ctypes.c_double(argument) if isinstance(argument, float) else argument
