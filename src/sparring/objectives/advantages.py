"""How much better each rollout did than its group."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal


def is_informative(rewards: Sequence[float | None]) -> bool:
    """Whether the scored rewards differ by more than rounding."""
    scored = [reward for reward in rewards if reward is not None]
    if not all(map(math.isfinite, scored)):
        raise ValueError(f"rewards must be finite, not {scored}")
    return bool(scored) and not math.isclose(min(scored), max(scored), abs_tol=1e-12)


def advantages(
    rewards: Sequence[float | None], kind: Literal["standardized", "rloo"] = "standardized"
) -> list[float]:
    """One advantage for each reward. A None is left out of the baseline and gets zero."""
    if not is_informative(rewards):
        return [0.0] * len(rewards)
    scored = [reward for reward in rewards if reward is not None]
    mean = statistics.mean(scored)
    if kind == "rloo":
        scale = len(scored) / (len(scored) - 1)  # the same as subtracting the others' mean
    else:
        scale = 1 / (statistics.stdev(scored) + 1e-6)
    return [0.0 if reward is None else (reward - mean) * scale for reward in rewards]
