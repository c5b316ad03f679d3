"""Progress on standard error: a live bar on a terminal, plain lines elsewhere."""

import sys
from collections import deque
from statistics import fmean
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from sparring.terminal import printable

_RECENT_STEPS = 5  # steps get quicker as rollouts agree, so older ones mislead


class Observer:
    """Receives a run's progress and shows nothing. The displays are subclasses."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def note(self, text: str) -> None:
        """Show a line of text."""

    def begin(self, stage: str, done: int = 0, total: int | None = None) -> None:
        """A stage starts; `total` is its number of steps, if it has steps."""

    def step(self, metrics: dict[str, Any]) -> None:
        """A step of the present stage has ended, after `metrics["seconds"]`."""


def choose_observer(progress: bool) -> Observer:
    """The display that suits standard error, or silence."""
    if not progress:
        return Observer()
    return _LiveBar() if sys.stderr.isatty() else PlainLines()


class PlainLines(Observer):
    """A line for each note and each step."""

    def note(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def begin(self, stage: str, done: int = 0, total: int | None = None) -> None:
        self._stage, self._total = stage, total or 0
        self._seconds: deque[float] = deque(maxlen=_RECENT_STEPS)

    def step(self, metrics: dict[str, Any]) -> None:
        self.note(f"{self._stage} {self._describe(metrics)}")

    def _describe(self, metrics: dict[str, Any]) -> str:
        self._seconds.append(metrics["seconds"])
        left = fmean(self._seconds) * (self._total - metrics["step"])
        shown = ("success", "reward") if "reward" in metrics else ("loss",)
        values = "  ".join(f"{name} {metrics[name]:.2f}" for name in shown if name in metrics)
        minutes, seconds = divmod(round(left), 60)
        return f"{metrics['step']}/{self._total}  {values}  {minutes}:{seconds:02d} left"


class _LiveBar(PlainLines):
    def __enter__(self) -> Self:
        self._progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[status]}", markup=False),
            console=Console(stderr=True),
            refresh_per_second=2,  # drawing competes with the model for the cores
            transient=True,
        )
        self._bar = self._progress.add_task("", total=None, status="")
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def note(self, text: str) -> None:
        self._progress.console.print(printable(text), markup=False, highlight=False, emoji=False)

    def begin(self, stage: str, done: int = 0, total: int | None = None) -> None:
        super().begin(stage, done, total)
        self._progress.remove_task(self._bar)
        self._bar = self._progress.add_task(stage, total=total, completed=done, status="")

    def step(self, metrics: dict[str, Any]) -> None:
        self._progress.update(self._bar, completed=metrics["step"], status=self._describe(metrics))
