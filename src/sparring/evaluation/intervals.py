"""95% intervals. Tasks are the independent draws, not the episodes of one task."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

Interval = tuple[float, float]
_Z = NormalDist().inv_cdf(0.975)


def wilson(share: float, count: int) -> Interval:
    """Wilson's interval for a share of `count` tasks. It is wide if each has several episodes."""
    pull = _Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def over_seeds_and_tasks(scores: Sequence[Sequence[float]]) -> Interval:
    """The interval for the mean of a table with a row for each seed and a column for each task.

    Seeds and tasks are crossed random effects. Each variance gets Student's t for its own count
    (Banerjee's interval), since pooled degrees of freedom cover too little with three seeds.
    """
    from scipy.stats import t

    table = np.array(scores, dtype=float)
    (seeds, tasks), mean = table.shape, float(table.mean())
    by_seed = table.mean(1).var(ddof=1) / seeds if seeds > 1 else 0.0
    by_task = table.mean(0).var(ddof=1) / tasks if tasks > 1 else 0.0
    if seeds > 1 and tasks > 1:  # both hold the noise of single scores, which must count once
        residuals = table - table.mean(0) - table.mean(1)[:, None] + mean
        noise = (residuals**2).sum() / ((seeds - 1) * (tasks - 1)) / table.size
        by_task = max(0.0, by_task - min(noise, by_seed))
    parts = [(by_seed, seeds), (by_task, tasks)]
    reach = math.sqrt(sum(part * t.ppf(0.975, count - 1) ** 2 for part, count in parts if part))
    return mean - reach, mean + reach


def pass_all(outcomes: Sequence[bool], tries: int) -> float:
    """The unbiased estimate of a task's chance to pass `tries` times running: its pass^k."""
    return math.comb(sum(outcomes), tries) / math.comb(len(outcomes), tries)
