"""Lets the learners update while the workers sample the next steps."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

from sparring.cluster.weights import Version
from sparring.types import Metrics

if TYPE_CHECKING:
    from sparring.cluster.engine import ClusterEngine


class Overlap:
    """A queue of updates. Their count, never their timing, decides which weights sample a step."""

    def __init__(self, engine: "ClusterEngine") -> None:
        self._engine = engine
        self._thread = ThreadPoolExecutor(1, "sparring-updates")
        self._updates: deque[Future[tuple[Metrics, Version]]] = deque()

    def close(self) -> None:
        """Drop the updates that have not begun, and wait for one that has."""
        self._thread.shutdown(cancel_futures=True)

    def __len__(self) -> int:
        """How many updates the sampling weights are behind."""
        return len(self._updates)

    def start(self, update: Callable[[], Metrics]) -> None:
        engine = self._engine
        engine.pinned = engine.pinned or engine.version()

        def after(earlier: list[Future[Any]]) -> tuple[Metrics, Version]:
            for future in earlier:
                future.result()  # whatever stopped that one stops this one
            return update(), engine.version()

        self._updates.append(self._thread.submit(after, list(self._updates)))

    def wait(self) -> None:
        """Wait until the oldest update has ended."""
        wait([self._updates[0]])

    def finish(self) -> Metrics:
        """The oldest update's metrics. Its weights sample from now on."""
        metrics, version = self._updates.popleft().result()
        self._engine.pinned = version if self._updates else None
        return metrics
