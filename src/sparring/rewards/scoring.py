"""Scores a finished episode: the environment's verdict, and then the reward."""

import asyncio
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, SupportsFloat

from sparring.errors import describe
from sparring.rewards.compliance import ComplianceRules
from sparring.rewards.conduct import conduct_of
from sparring.rewards.evidence import findings_of
from sparring.rewards.judge import Judge
from sparring.rewards.progress import progress
from sparring.rewards.ranking import RankingJudge
from sparring.rewards.reward import ProgressReward, Reward
from sparring.types import Episode


def usual_verdict(episode: Episode) -> tuple[bool, float]:
    """Whether every turn passed its checks, and the share that did."""
    done = episode.findings.em if episode.findings else progress(episode)
    return done == 1, done


@dataclass(frozen=True)
class Grader:
    """Fills in an episode's scores. Breaking one of the `rules` is always a failure."""

    reward: Reward = field(default_factory=ProgressReward)
    verdict: Callable[[Episode], tuple[bool, float]] = usual_verdict
    judge: Judge | None = None
    rules: ComplianceRules | None = None
    checks_answers: bool = False  # as in question answering, with the evidence that was found
    ranking: RankingJudge | None = None  # replaces the rewards of the groups that are trained on

    def for_verdicts(self) -> Self:
        """The same checks and rules, without the user's reward, which may expect token ids."""
        return replace(self, reward=ProgressReward())

    def is_perfect(self, episode: Episode) -> bool:
        """Whether the episode has the most reward there is, or a success if that is unknown."""
        if (most := self.reward.maximum) is None or episode.reward is None:
            return episode.success
        return episode.reward > most or math.isclose(episode.reward, most)

    async def grade(self, episode: Episode) -> None:
        """Score in place. If that fails, `reward` stays None: it is not the agent's mistake."""
        if episode.error:
            return
        try:
            if self.judge:
                await self.judge.decide(episode)
            episode.findings = findings_of(episode) if self.checks_answers else None
            episode.conduct = await conduct_of(episode, self.rules) if self.rules else None
            episode.success, episode.progress = False, 0.0
            if not episode.broke_a_rule:
                episode.success, episode.progress = self.verdict(episode)
                episode.progress = self.reward.progress(episode)
            value = self.reward(episode)
            episode.reward_parts = _as_parts(await value if inspect.isawaitable(value) else value)
        except Exception as error:
            episode.error = f"the reward failed ({describe(error)})"
            if self.rules and episode.conduct is None:  # it may have broken one
                episode.success, episode.progress = False, 0.0
        else:
            episode.reward = math.fsum(episode.reward_parts.values())

    async def grade_all(self, episodes: Sequence[Episode]) -> None:
        """Grade episodes concurrently."""
        await asyncio.gather(*map(self.grade, episodes))


def _as_parts(value: Any) -> dict[str, float]:
    parts = value if isinstance(value, Mapping) else {"reward": value}
    if not all(isinstance(part, SupportsFloat) and math.isfinite(part) for part in parts.values()):
        raise ValueError(f"it returned {value!r:.60}, not finite numbers")
    return {str(name): float(part) for name, part in parts.items()}
