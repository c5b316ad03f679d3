"""What a run records about the machine that it ran on."""

import os
import platform
import sys
from importlib.metadata import version
from typing import Any

import psutil


def peak_memory_mb() -> int:
    """The most resident memory that this process has held."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset) // 2**20
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // (2**20 if sys.platform == "darwin" else 2**10)


def versions() -> dict[str, str]:
    """The releases that a result depends on."""
    packages = {name: version(name) for name in ("sparring", "torch", "transformers")}
    return packages | {"python": platform.python_version()}


def hardware() -> dict[str, Any]:
    """The size of the machine, and nothing that identifies it."""
    return {
        "system": platform.system(),
        "architecture": platform.machine(),
        "cores": os.cpu_count(),
        "memory_mb": psutil.virtual_memory().total // 2**20,
    }
