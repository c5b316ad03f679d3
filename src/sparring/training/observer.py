"""How a run tells its caller what it is doing."""

from typing import Any, Self


class Observer:
    """Ignores everything. The displays are subclasses."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def note(self, text: str) -> None:
        """Something worth a line."""

    def begin(self, stage: str, done: int = 0, total: int | None = None) -> None:
        """A stage starts; `total` is its number of steps, if it has steps."""

    def step(self, metrics: dict[str, Any]) -> None:
        """A step of the present stage has ended, after `metrics["seconds"]`."""
