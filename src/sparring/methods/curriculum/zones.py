"""How hard a task is for the agent, from its mean progress."""

from enum import StrEnum

from sparring.methods.curriculum.settings import CurriculumSettings


class Zone(StrEnum):
    """Only boundary tasks seed variants."""

    HARD = "hard"
    BOUNDARY = "boundary"
    MASTERED = "mastered"


def zone(mean: float, settings: CurriculumSettings) -> Zone:
    """Both limits belong to the boundary."""
    if mean < settings.hard_below:
        return Zone.HARD
    return Zone.MASTERED if mean > settings.mastered_above else Zone.BOUNDARY


def priority(mean: float) -> float:
    """The most that a reward from 0 to 1 can vary around this mean, scaled to peak at 1."""
    return 4 * mean * (1 - mean)
