"""The `Backend` that trains on Ray's learners and samples on its workers."""

import shutil
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from sparring.cluster.dealing import deal
from sparring.cluster.learners import Learners
from sparring.cluster.runner import ClusterSampler
from sparring.cluster.runtime import Runtime, shared
from sparring.cluster.weights import NAME_PREFIX, Version
from sparring.cluster.worker import WorkerState
from sparring.cluster.workers import Workers
from sparring.engine.settings import EngineSettings
from sparring.segments import LossTerm, Segment

T = TypeVar("T")


class ClusterEngine:
    """The driver's engine. It holds no weights, and workers fetch the learners' when needed."""

    def __init__(
        self, runtime: Runtime, learners: Learners, workers: Workers, outbox: Path
    ) -> None:
        self._runtime, self._learners, self._workers = runtime, learners, workers
        self._outbox = outbox.absolute()
        self._written: deque[Path] = deque()
        self._latest: Version | None = None
        self.pinned: Version | None = None  # sampled from while the learners go on
        self.sampler = ClusterSampler(self.ask_workers, runtime.settings.workers)
        self.expect([])

    def load(self, source: str, settings: EngineSettings, seed: int, *, anew: bool) -> None:
        settings = settings.model_copy(update={"device": self._runtime.device})
        self._facts, self.plain_reason = self._learners.open(source, settings, seed, anew=anew)
        self._workers.open(settings.model_copy(update={"tuning": self._facts["tuning"]}))
        self._latest = self.pinned = None

    @property
    def tokens_computed(self) -> int:
        return self._runtime.tokens_computed

    @property
    def peak_memory_mb(self) -> dict[str, int]:
        return dict(sorted(self._runtime.peak_memory_mb.items()))

    def facts(self) -> dict[str, str]:
        return self._facts

    def expect(self, typical: Iterable[Segment]) -> None:
        self._typical = shared(list(typical))
        self.sampler.forget()

    def within_memory(self, work: Callable[[], T]) -> T:
        """Just do the work: each process manages its own memory."""
        return work()

    def sample_for_training(self, play: Callable[[], T]) -> T:
        self.sampler.forget()
        return play()

    def ask_workers(self, method: str, shares: Sequence[Sequence[Any]]) -> list[Any]:
        """Call a method on each worker with its share, under the weights that now sample."""
        state = WorkerState(self.pinned or self.version(), self.sampler.cache_epoch, self._typical)
        return self._workers.ask(method, state, shares)

    def score(self, segments: Sequence[Segment]) -> list[Tensor]:
        """Score on the workers, which are free while the learners learn."""
        shares = deal(segments, self._runtime.settings.workers)
        return list(map(torch.tensor, self.ask_workers("score", shares)))

    def backward(self, terms: Sequence[LossTerm]) -> float:
        return self._learners.backward(terms)

    def step(self, learning_rate: float, max_grad_norm: float) -> float:
        self._latest = None
        return float(self._tell("step", learning_rate, max_grad_norm))

    def frozen(self, folder: Path) -> Callable[[Sequence[Segment], float], list[Tensor]]:
        self._learners.ask("freeze", folder.absolute())
        return partial(self._learners.score, folder.absolute())

    def save(self, folder: Path) -> None:
        self._tell("save", folder.absolute())

    def load_weights(self, folder: Path) -> None:
        self._latest = None
        self._tell("load_weights", folder.absolute())

    def load_optimizer(self, folder: Path) -> None:
        self._tell("load_optimizer", folder.absolute())

    def reset_optimizer(self) -> None:
        self._tell("reset_optimizer")

    def version(self) -> Version:
        """A snapshot of the learners' present weights, exported once for each update."""
        self._latest = self._latest or self._export(NAME_PREFIX + uuid.uuid4().hex[:12])
        return self._latest

    def _export(self, name: str) -> Version:
        settings = self._runtime.settings
        if not settings.vllm:
            return Version(name, fetch=self._learners.ask("tell_engine", "export")[0].later())
        while len(self._written) > settings.staleness + 1:
            shutil.rmtree(self._written.popleft(), ignore_errors=True)
        self._written.append(folder := self._outbox / name)
        self._tell("export_to", folder)
        return Version(name, folder=folder, is_adapter=self._facts["tuning"] != "full")

    def _tell(self, method: str, *arguments: Any) -> Any:
        return self._learners.ask("tell_engine", method, *arguments)[0].result()
