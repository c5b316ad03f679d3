"""The GRPO loss. Axis T runs over the tokens of one completion."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

from sparring.objectives.advantages import advantages
from sparring.objectives.settings import GrpoSettings
from sparring.segments import LossTerm, Segment
from sparring.types import Episode, Group

if TYPE_CHECKING:  # methods import this, and the command starts without torch
    from torch import Tensor

SegmentScorer = Callable[[Sequence[Segment]], list["Tensor"]]
# For scored episodes: for each of their segments, the advantage of each token.
Critic = Callable[[Sequence[Episode]], list[list["Tensor"]]]


def clipped_loss(ratio_T: Tensor, advantage: float | Tensor, low: float, high: float) -> Tensor:
    return -(ratio_T * advantage).minimum(ratio_T.clamp(1 - low, 1 + high) * advantage)


def k3_divergence(logprobs_T: Tensor, reference_T: Tensor) -> Tensor:
    """The k3 estimate of each token's KL divergence from the reference."""
    gap_T = reference_T - logprobs_T
    return gap_T.exp() - gap_T - 1


def token_weights(lengths: Sequence[int], average: str) -> list[float]:
    """The weight of a token in each rollout, from the numbers of tokens that carry loss."""
    rollouts, tokens = sum(length > 0 for length in lengths), sum(lengths)
    return [n and 1 / (tokens if average == "token" else n * rollouts) for n in lengths]


@dataclass
class _SegmentLoss:
    settings: GrpoSettings
    advantage: float | Tensor
    weight: float
    sampled: tuple[float, ...] | None  # the log-probabilities that the sampler gave
    importance_cap: float | None
    reference_T: Tensor | None = None
    old_T: Tensor | None = None

    def __call__(self, logprobs_T: Tensor) -> Tensor:
        # The first update sees the weights that sampled, so its own values are the old ones. That
        # keeps the sampler's rounding out of the gradient, and serves text that was never sampled.
        if self.old_T is None:
            self.old_T = logprobs_T.detach()
        settings = self.settings
        ratio_T = (logprobs_T - self.old_T).exp()
        loss_T = clipped_loss(ratio_T, self.advantage, settings.clip_low, settings.clip_high)
        if self.importance_cap and self.sampled:
            importance_T = (self.old_T - self.old_T.new_tensor(self.sampled)).exp()
            loss_T = loss_T * importance_T.clamp(max=self.importance_cap)
        if self.reference_T is not None:
            loss_T = loss_T + settings.beta * k3_divergence(logprobs_T, self.reference_T)
        return self.weight * loss_T.sum()


def grpo_terms(
    groups: Sequence[Group],
    settings: GrpoSettings,
    temperature: float,
    reference: SegmentScorer | None = None,
    importance_cap: float | None = None,
    critic: Critic | None = None,
) -> list[LossTerm]:
    """The loss of freshly sampled groups, for one update or several in a row.

    Segments that can have no gradient are left out, though they count in the average. With an
    `importance_cap`, each token is weighted by how much likelier the learner finds it than its
    sampler did, up to that. With a `critic` in place of the groups' baselines, this is PPO.
    """
    scored = [
        (episode, advantage)
        for group in groups
        for episode, advantage in zip(
            group.episodes, advantages(group.rewards, settings.advantage), strict=True
        )
        if episode.reward is not None
    ]
    episodes = [episode for episode, _ in scored]
    by_segment: Sequence[Sequence[float | Tensor]] = (
        critic(episodes) if critic else [[own] * len(episode.segments) for episode, own in scored]
    )
    weights = token_weights([episode.generated_tokens for episode in episodes], settings.average)
    losses = [
        (segment, _SegmentLoss(settings, advantage, weight, segment.logprobs, importance_cap))
        for episode, own, weight in zip(episodes, by_segment, weights, strict=True)
        for segment, advantage in zip(episode.segments, own, strict=True)
        if critic or advantage or settings.beta
    ]
    if settings.beta:
        if reference is None:
            raise ValueError("a KL penalty needs a reference policy")
        scores = reference([segment for segment, _ in losses])
        for (_, loss), reference_T in zip(losses, scores, strict=True):
            loss.reference_T = reference_T
    return [LossTerm((segment,), loss, temperature) for segment, loss in losses]


def sampler_gap(terms: Sequence[LossTerm], importance_cap: float) -> dict[str, float]:
    """How far the sampler was from the learner, on GRPO's terms once they have been computed."""
    gaps = [
        learnt - sampled
        for term in terms
        if isinstance(loss := term.loss, _SegmentLoss) and loss.sampled and loss.old_T is not None
        for learnt, sampled in zip(loss.old_T.tolist(), loss.sampled, strict=True)
    ]
    if not gaps:
        return {}
    truncated = fmean(gap > math.log(importance_cap) for gap in gaps)
    return {"sampler_gap": fmean(map(abs, gaps)), "truncated": truncated}
