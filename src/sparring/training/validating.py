"""What validation decides: which checkpoint a stage keeps, and when the stage stops."""

from collections.abc import Sequence
from statistics import fmean, stdev

from sparring.evaluation.scores import summarize
from sparring.types import Episode

ValidationEntry = dict[str, float]


def entry_of(step: int, episodes: Sequence[Episode], *, eligible: bool) -> ValidationEntry:
    """A line of a stage's record. Only an `eligible` checkpoint can be its result."""
    score = summarize(episodes)
    shares = {key: score[key] for key in ("success", "progress", "reward")}
    return {"step": step, **shares, "eligible": eligible}


def beats(these: Sequence[Episode], others: Sequence[Episode]) -> bool:
    """Whether `these` beat `others` by over a standard error, and pass no fewer tasks.

    Validation sets are small, and the best of a few checkpoints would else be the luckiest.
    """
    pairs = list(zip(these, others, strict=True))
    passes = [float(one.success) - other.success for one, other in pairs]
    rewards = [
        one.reward - other.reward
        for one, other in pairs
        if one.reward is not None and other.reward is not None
    ]
    return sum(passes) >= 0 and (_is_gain(passes) or _is_gain(rewards))


def has_stalled(entries: Sequence[ValidationEntry], patience: int) -> bool:
    """Whether the last `patience` validations are no better than an earlier one."""
    scores = [(entry["success"], entry["reward"]) for entry in entries]
    return 0 < patience < len(scores) and max(scores[-patience:]) <= max(scores[:-patience])


def _is_gain(differences: Sequence[float]) -> bool:
    error = stdev(differences) / len(differences) ** 0.5 if len(differences) > 1 else 0.0
    return fmean(differences or [0.0]) > error + 1e-9
