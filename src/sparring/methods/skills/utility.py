"""How much a candidate helped, and how sure that is."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Self

Halves = tuple[Sequence[float], Sequence[float]]  # one task's progress without and with a candidate
_MOST_VARIANCE = 0.25  # of anything in [0, 1], assumed of a half with a single scored rollout


@dataclass(frozen=True)
class Evidence:
    """The mean gain over some tasks, with its standard error."""

    utility: float = 0.0
    error: float = 0.0
    tasks: int = 0

    def __add__(self, other: Self) -> "Evidence":
        if not (tasks := self.tasks + other.tasks):
            return self
        total = self.utility * self.tasks + other.utility * other.tasks
        error = math.hypot(self.error * self.tasks, other.error * other.tasks)
        return Evidence(total / tasks, error / tasks, tasks)

    def passes(self, margin: float) -> bool:
        """Whether the gain is above zero by `margin` standard errors, and by more than rounding."""
        return self.utility - margin * self.error > 1e-12


def measure(tasks: Iterable[Halves]) -> Evidence:
    """The evidence of a unit. A task with an empty half has none to give."""
    return sum((_of_task(*halves) for halves in tasks if all(halves)), Evidence())


def _of_task(base: Sequence[float], augmented: Sequence[float]) -> Evidence:
    spread = sum(
        variance(half) / len(half) if len(half) > 1 else _MOST_VARIANCE
        for half in (base, augmented)
    )
    return Evidence(fmean(augmented) - fmean(base), math.sqrt(spread), 1)
