"""What a set of scored episodes adds up to."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from sparring.evaluation.conduct import conduct_scores
from sparring.evaluation.intervals import pass_all, wilson
from sparring.evaluation.search import search_scores
from sparring.evaluation.turns import as_conversations, turn_scores
from sparring.types import Episode, Group, Origin, Stop

_TELLING_WIDTH = 0.2  # of an interval; RL's gain is seldom larger


def summarize(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Mean success and reward, and how the episodes ended. Unscored ones have no reward."""
    scored = [episode for episode in episodes if episode.reward is not None]
    parts = sorted({name for episode in scored for name in episode.reward_parts})
    stops = Counter(episode.stop for episode in episodes)
    return {
        "tasks": len({episode.task.id for episode in episodes}),
        "success": fmean(episode.success for episode in episodes),
        "progress": fmean(episode.progress for episode in episodes),
        "reward": fmean(episode.reward or 0.0 for episode in scored),
        "reward_parts": {n: fmean(e.reward_parts.get(n, 0.0) for e in scored) for n in parts},
        "stops": {stop.value: stops[stop] for stop in Stop},
        "unscored": len(episodes) - len(scored),
        **conduct_scores(episodes),
        **search_scores(episodes),
    }


def origin_scores(stored: Sequence[Sequence[Episode]], trained: Sequence[Group]) -> dict[str, Any]:
    """Count a step's episodes by the help that they had. `stored` lists them by task."""
    made = Counter(episode.origin for episodes in stored for episode in episodes)
    kept = Counter(episode.origin for group in trained for episode in group.episodes)
    return {
        "continuations": made[Origin.CONTINUATION],
        "continuations_kept": kept[Origin.CONTINUATION],
        "expert_groups": made[Origin.EXPERT] / len(stored),
    }


def assess(episodes: Sequence[Episode]) -> dict[str, Any]:
    """An evaluation's summary, with its 95% interval, pass^k and scores by kind."""
    score = summarize(episodes) | turn_scores(episodes)
    episodes = as_conversations(episodes)
    by_task = _group(episodes, lambda episode: episode.task.id)
    outcomes = [[episode.success for episode in alike] for alike in by_task.values()]
    score |= {"tasks": len(outcomes), "success": fmean(episode.success for episode in episodes)}
    low, high = wilson(score["success"], score["tasks"])
    tries = range(1, min(map(len, outcomes)) + 1)
    warnings = []
    if high - low > _TELLING_WIDTH:
        warnings.append(
            f"{score['tasks']} tasks are too few to tell {low:.2f} from {high:.2f}. "
            "100 narrow any score to within 10 points, and 400 to within 5."
        )
    return score | {
        "interval": [low, high],
        "pass_k": {str(k): fmean(pass_all(task, k) for task in outcomes) for k in tries},
        "by_kind": _by(lambda kind: kind, episodes),
        "by_family": _by(lambda kind: kind.rpartition("/")[0], episodes),
        "warnings": warnings,
    }


def _by(name_of: Callable[[str], str], episodes: Sequence[Episode]) -> dict[str, dict[str, float]]:
    kinds = _group(episodes, lambda episode: name_of(episode.task.kind or ""))
    return {
        kind: {
            "tasks": len({episode.task.id for episode in alike}),
            "success": fmean(episode.success for episode in alike),
            "progress": fmean(episode.progress for episode in alike),
        }
        for kind, alike in sorted(kinds.items())
        if kind
    }


def _group(episodes: Sequence[Episode], key: Callable[[Episode], str]) -> dict[str, list[Episode]]:
    groups = defaultdict(list)
    for episode in episodes:
        groups[key(episode)].append(episode)
    return groups
