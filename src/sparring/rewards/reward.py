"""What a reward is, and the built-in ones."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from sparring.errors import InputError
from sparring.rewards.decomposed import correctness, decomposed
from sparring.rewards.evidence import evidence_reward
from sparring.rewards.judge import criteria_met
from sparring.rewards.progress import call_credit, unasked_penalty
from sparring.rewards.settings import FUNCTION_FROM_PYTHON, RewardSettings
from sparring.types import Episode
from sparring.usercode import load_object, run_alone, split_reference

RewardValue = float | Mapping[str, float]
RewardFunction = Callable[[Episode], RewardValue | Awaitable[RewardValue]]


class Reward(ABC):
    """Scores an episode whose `success` and `progress` are known.

    A plain function of an episode is a reward too. Subclass this to say more about it.
    """

    maximum: float | None = None
    """The reward of a perfect episode. Without it, any success counts as perfect."""
    can_stop_early: bool = False
    """Whether an episode that has failed a turn has nothing more to earn, and may be cut short."""

    def __init__(self, settings: RewardSettings | None = None) -> None:
        self.settings = settings or RewardSettings()

    @abstractmethod
    def __call__(self, episode: Episode) -> RewardValue | Awaitable[RewardValue]:
        """A number, or named parts that add up to it."""

    def progress(self, episode: Episode) -> float:
        """How far the episode got, from 0 to 1. Methods measure a task's difficulty by it."""
        return episode.progress


class ProgressReward(Reward):
    """The share of turns passed, with credit for right calls and a penalty for unasked writes."""

    maximum, can_stop_early = 1.0, True

    def __call__(self, episode: Episode) -> RewardValue:
        if episode.broke_a_rule:
            return {"turns": 0.0}
        calls = {"calls": call_credit(episode)} if self.settings.partial_credit else {}
        unasked = {"unasked": penalty} if (penalty := unasked_penalty(episode)) else {}
        return {"turns": episode.progress} | calls | unasked


class BinaryReward(Reward):
    """1 for a success."""

    maximum, can_stop_early = 1.0, True

    def __call__(self, episode: Episode) -> RewardValue:
        return {"success": float(episode.success)}


class JudgeReward(Reward):
    """The share of turns passed, plus the share of the judge's criteria that were met."""

    def __call__(self, episode: Episode) -> RewardValue:
        rubric = {} if episode.broke_a_rule else {"rubric": criteria_met(episode)}
        return {"turns": episode.progress} | rubric


class RankingReward(Reward):
    """The share of turns passed, until the judge has ranked the episode within its group."""

    def __call__(self, episode: Episode) -> RewardValue:
        return {"turns": episode.progress}


class DecomposedReward(Reward):
    """ToolRLA's: format, correctness and efficiency, less a penalty for breaking a rule."""

    def __init__(self, settings: RewardSettings) -> None:
        self.settings, self.maximum = settings, settings.weights.most

    def __call__(self, episode: Episode) -> RewardValue:
        return decomposed(episode, self.settings)

    def progress(self, episode: Episode) -> float:
        return correctness(episode)


class EvidenceReward(Reward):
    """DAVID-GRPO's: the share of the evidence that was found, and the answer's exact match."""

    maximum = 1.0

    def __call__(self, episode: Episode) -> RewardValue:
        return {"turns": 0.0} if episode.broke_a_rule else evidence_reward(episode, self.settings)

    def progress(self, episode: Episode) -> float:
        return math.fsum(evidence_reward(episode, self.settings).values())


class UserReward(Reward):
    """The user's function or `Reward`, called on a thread of its own within `reward.timeout`."""

    def __init__(self, own: RewardFunction, settings: RewardSettings) -> None:
        self._own, self.settings = own, settings
        if isinstance(own, Reward):
            self.maximum, self.can_stop_early = own.maximum, own.can_stop_early

    def __call__(self, episode: Episode) -> Awaitable[RewardValue]:
        return run_alone(partial(self._own, episode), self.settings.timeout)

    def progress(self, episode: Episode) -> float:
        return self._own.progress(episode) if isinstance(self._own, Reward) else episode.progress


REWARDS: dict[str, Callable[[RewardSettings], Reward]] = {
    "progress": ProgressReward,
    "binary": BinaryReward,
    "decomposed": DecomposedReward,
    "evidence": EvidenceReward,
    "judge": JudgeReward,
    "ranking": RankingReward,
}


def make_reward(settings: RewardSettings, given: RewardFunction | None = None) -> Reward:
    """The reward that `reward.kind` names, unless one was `given` from Python."""
    kind = settings.kind
    if not given and kind in REWARDS:
        return REWARDS[kind](settings)
    if not given and kind == FUNCTION_FROM_PYTHON:
        raise InputError(
            "this run's reward was a Python object. Pass reward= again, or set 'reward.kind'."
        )
    own: Any = given or (split_reference(kind)[1] and load_object(kind, "reward.kind"))
    if isinstance(own, type) and issubclass(own, Reward):
        if inspect.isabstract(own):
            raise InputError(f"{own.__name__} is incomplete. Define its '__call__'.")
        own = own(settings)
    if not callable(own):
        known = ", ".join(map(repr, REWARDS))
        raise InputError(f"'reward.kind' is '{kind}'. Set it to {known} or 'file.py:function'.")
    return UserReward(own, settings)
