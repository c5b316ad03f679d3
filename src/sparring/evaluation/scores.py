"""What a set of scored episodes adds up to."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from sparring.types import Episode, Stop


def summarize(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Mean success and reward, and how the episodes ended. Unscored ones have no reward."""
    scored = [episode for episode in episodes if episode.reward is not None]
    parts = sorted({name for episode in scored for name in episode.reward_parts})
    stops = Counter(episode.stop for episode in episodes)
    return {
        "tasks": len({episode.task.id for episode in episodes}),
        "success": fmean(episode.success for episode in episodes),
        "reward": fmean(episode.reward or 0.0 for episode in scored),
        "reward_parts": {n: fmean(e.reward_parts.get(n, 0.0) for e in scored) for n in parts},
        "stops": {stop.value: stops[stop] for stop in Stop},
        "unscored": len(episodes) - len(scored),
    }
