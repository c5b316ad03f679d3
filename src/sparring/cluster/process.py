"""What the processes of learners and of workers have in common."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from sparring.engine.allocator import reused_memory
from sparring.errors import InputError, Lost
from sparring.runs.machine import peak_memory_mb


@dataclass(frozen=True)
class Usage:
    """What a call cost, and its notes for the user. It comes back with every result."""

    notes: list[str]
    tokens_computed: int
    peak_memory_mb: int


class Process:
    """The base class of the Ray actors."""

    lost_error: type[Lost] = Lost  # raised if it dies
    engine: Any  # once a model is loaded

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._held = ExitStack()
        self._held.enter_context(reused_memory())

    @property
    def tokens_computed(self) -> int:
        return int(self.engine.tokens_computed) if hasattr(self, "engine") else 0

    def call(self, method: str, *arguments: Any) -> tuple[Any, Usage]:
        before = self.tokens_computed
        result = getattr(self, method)(*arguments)
        notes, self.notes[:] = self.notes[:], []
        return result, Usage(notes, max(0, self.tokens_computed - before), peak_memory_mb())

    def locate(self, run: Path, release: str) -> tuple[str, int]:
        """Check this node's release and its view of the run. Returns its address and cores."""
        import ray

        host = ray.util.get_node_ip_address()
        if (own := version("sparring")) != release:
            raise InputError(f"the node {host} has Sparring {own}. Install {release} there.")
        if not run.is_dir():
            raise InputError(
                f"the node {host} cannot see {run}. Choose an --out that all nodes share."
            )
        [node] = (n for n in ray.nodes() if n["NodeID"] == ray.get_runtime_context().get_node_id())
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        return host, min(int(node["Resources"]["CPU"]), usable or os.cpu_count() or 1)

    def use_threads(self, count: int) -> None:
        """Set torch's threads, which Ray would limit to one."""
        torch.set_num_threads(count)

    def close(self) -> None:
        self._held.close()
