"""What the processes of learners and of workers have in common."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from sparring.cluster.faults import Lost
from sparring.engine.allocator import reused_memory
from sparring.errors import InputError
from sparring.runs.machine import peak_memory_mb


@dataclass(frozen=True)
class Receipt:
    """What comes back with every answer."""

    notes: list[str]
    tokens_computed: int
    peak_memory_mb: int


class Process:
    """The body of a Ray actor."""

    loss: type[Lost] = Lost  # what its death means

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._held = ExitStack()
        self._held.enter_context(reused_memory())

    @property
    def tokens_computed(self) -> int:
        """Forward passes of one token so far."""
        return 0

    def call(self, method: str, *arguments: Any) -> tuple[Any, Receipt]:
        """A method's result, and what it cost."""
        before = self.tokens_computed
        result = getattr(self, method)(*arguments)
        notes, self.notes[:] = self.notes[:], []
        return result, Receipt(notes, max(0, self.tokens_computed - before), peak_memory_mb())

    def locate(self, run: Path, release: str) -> tuple[str, int]:
        """This node's address and cores, once it proves fit to take part."""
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
        """Ray would allow one."""
        torch.set_num_threads(count)

    def close(self) -> None:
        """Stop whatever was started here."""
        self._held.close()
