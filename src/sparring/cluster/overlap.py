"""Lets the learners update while the workers sample the next steps."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

from sparring.cluster.weights import Version

if TYPE_CHECKING:
    from sparring.cluster.engine import ClusterEngine

Figures = dict[str, Any]


class Overlap:
    """Which weights sample a step follows from the count of updates, never from their timing."""

    def __init__(self, engine: "ClusterEngine") -> None:
        self._engine = engine
        self._thread = ThreadPoolExecutor(1, "sparring-updates")
        self._updates: deque[Future[tuple[Figures, Version]]] = deque()

    def close(self) -> None:
        """Drop the updates that have not begun, and wait for one that has."""
        self._thread.shutdown(cancel_futures=True)

    def __len__(self) -> int:
        """How many updates the sampling weights are behind."""
        return len(self._updates)

    def start(self, update: Callable[[], Figures]) -> None:
        """Queue an update."""
        engine = self._engine
        engine.pinned = engine.pinned or engine.version()

        def after(earlier: list[Future[Any]]) -> tuple[Figures, Version]:
            for future in earlier:
                future.result()  # whatever stopped that one stops this one
            return update(), engine.version()

        self._updates.append(self._thread.submit(after, list(self._updates)))

    def wait(self) -> None:
        """Until the oldest update has ended."""
        wait([self._updates[0]])

    def finish(self) -> Figures:
        """The oldest update's figures. Its weights sample from now on."""
        figures, version = self._updates.popleft().result()
        self._engine.pinned = version if self._updates else None
        return figures
