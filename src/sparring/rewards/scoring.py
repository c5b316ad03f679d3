"""Scores a finished episode with the reward that `[reward]` names."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import SupportsFloat

from sparring.errors import InputError, describe
from sparring.rewards.checks import passes_bfcl
from sparring.rewards.compliance import Rulebook
from sparring.rewards.conduct import conduct_of
from sparring.rewards.decomposed import correctness, decomposed
from sparring.rewards.evidence import evidence_reward, findings_of
from sparring.rewards.judge import Judge, criteria_met
from sparring.rewards.progress import call_credit, progress, unasked_penalty
from sparring.rewards.settings import FUNCTION_FROM_PYTHON, RewardSettings
from sparring.types import Episode
from sparring.usercode import load_object, run_alone, split_reference

RewardValue = float | Mapping[str, float]
RewardFunction = Callable[[Episode], RewardValue | Awaitable[RewardValue]]


class Grader:
    """Fills in an episode's verdict and reward. `function` takes the place of the setting.

    With `official`, success follows BFCL's rule, and with `qa` HotpotQA's exact match. With
    `scored`, progress is the `score` in the environment's last state. Breaking one of the
    `rules` is always a failure.
    """

    def __init__(
        self,
        settings: RewardSettings,
        function: RewardFunction | None = None,
        judge: Judge | None = None,
        rules: Rulebook | None = None,
        *,
        official: bool = False,
        qa: bool = False,
        scored: bool = False,
    ) -> None:
        self._evidence = settings.kind == "evidence" and function is None
        self._qa = qa or self._evidence
        self._decomposed = settings.kind == "decomposed" and function is None
        self.rules = rules or (Rulebook() if self._decomposed else None)
        self._official, self._scored = official, scored
        self._settings = settings
        self._function = function or _named_function(settings.kind)
        self._judge = judge
        if settings.kind == "judge" and judge is None:
            raise InputError("'reward.kind' is 'judge', but there is no [judge]. Set 'judge.url'.")

    def for_verdicts(self) -> "Grader":
        """The same checks and rules, without the user's reward, which may expect token ids."""
        kinds = {"official": self._official, "qa": self._qa, "scored": self._scored}
        return Grader(RewardSettings(), None, self._judge, self.rules, **kinds)

    @property
    def has_maximum(self) -> bool:
        """Whether the most that the reward gives is known."""
        return not self._function and self._settings.kind != "judge"

    def is_perfect(self, episode: Episode) -> bool:
        """Whether the reward is the most there is. For one of unknown bounds, a success is."""
        if not self.has_maximum or episode.reward is None:
            return episode.success
        most = self._settings.weights.most if self._decomposed else 1.0
        return episode.reward > most or math.isclose(episode.reward, most)

    async def grade(self, episode: Episode) -> None:
        """A reward that fails leaves `reward` as None: a broken grader is no wrong answer."""
        if episode.error:
            return
        try:
            if self._judge:
                await self._judge.decide(episode)
            episode.findings = findings_of(episode) if self._qa else None
            episode.conduct = await conduct_of(episode, self.rules) if self.rules else None
            episode.success, episode.progress = self._verdict(episode)
            episode.reward_parts = await self._parts(episode)
        except Exception as error:
            episode.error = f"the reward failed ({describe(error)})"
            if self.rules and episode.conduct is None:  # it may have broken one
                episode.success, episode.progress = False, 0.0
        else:
            episode.reward = math.fsum(episode.reward_parts.values())

    async def grade_all(self, episodes: Sequence[Episode]) -> None:
        """Grade episodes side by side."""
        await asyncio.gather(*map(self.grade, episodes))

    def _verdict(self, episode: Episode) -> tuple[bool, float]:
        """Success and progress."""
        if episode.conduct and episode.conduct.violations:
            return False, 0.0
        if self._scored and episode.turns:
            done = episode.turns[-1].state.get("score", 0.0)
        else:
            done = episode.findings.em if episode.findings else progress(episode)
        success = passes_bfcl(episode) if self._official else done == 1
        if self._evidence:
            return success, math.fsum(evidence_reward(episode, self._settings).values())
        return success, correctness(episode) if self._decomposed else done

    async def _parts(self, episode: Episode) -> dict[str, float]:
        if self._decomposed:
            return decomposed(episode, self._settings)
        if self._settings.kind == "binary" and self._function is None:
            return {"success": float(episode.success)}
        if self._function is None and episode.conduct and episode.conduct.violations:
            return {"turns": 0.0}
        if self._evidence:
            return evidence_reward(episode, self._settings)
        if self._settings.kind == "judge":
            return {"turns": episode.progress, "rubric": criteria_met(episode)}
        if self._function is None:
            calls = {"calls": call_credit(episode)} if self._settings.partial_credit else {}
            unasked = {"unasked": penalty} if (penalty := unasked_penalty(episode)) else {}
            return {"turns": episode.progress} | calls | unasked
        value = await run_alone(partial(self._function, episode), self._settings.timeout)
        parts = value if isinstance(value, Mapping) else {"reward": value}
        if not all(isinstance(v, SupportsFloat) and math.isfinite(v) for v in parts.values()):
            raise ValueError(f"it returned {value!r:.60}, not finite numbers")
        return {str(name): float(part) for name, part in parts.items()}


def _named_function(kind: str) -> RewardFunction | None:
    if kind in ("progress", "binary", "decomposed", "evidence", "judge"):
        return None
    if kind == FUNCTION_FROM_PYTHON:
        raise InputError(
            "this run's reward was a Python object. Pass reward= again, or set 'reward.kind'."
        )
    function: RewardFunction | None = None
    if split_reference(kind)[1]:
        function = load_object(kind, "reward.kind")
    if not callable(function):
        raise InputError(
            f"'reward.kind' is '{kind}'. Set it to 'progress', 'binary', 'decomposed', "
            "'evidence', 'judge' or 'file.py:function'."
        )
    return function
