"""The DPO loss. Axis T runs over the tokens of one completion."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.objectives.grpo import SegmentScorer
from sparring.segments import LossTerm, Segment

Sides = tuple[Sequence[Segment], Sequence[Segment]]  # the chosen response, and the rejected one


def dpo_loss(chosen_gain: Tensor, rejected_gain: Tensor, beta: float) -> Tensor:
    """One pair's loss. A gain is a response's summed log-probability, less the reference's."""
    return -torch.nn.functional.logsigmoid(beta * (chosen_gain - rejected_gain))


@dataclass
class PairLoss:
    """One pair's share of a batch's loss. It keeps the gains that it last saw."""

    reference: Sequence[Tensor]  # for each segment, the chosen ones first
    chosen: int
    beta: float
    sft_weight: float
    share: float
    gains: tuple[float, float] = (0.0, 0.0)

    def __call__(self, *logprobs: Tensor) -> Tensor:
        gains = torch.stack([(a - b).sum() for a, b in zip(logprobs, self.reference, strict=True)])
        chosen, rejected = gains[: self.chosen].sum(), gains[self.chosen :].sum()
        self.gains = chosen.item(), rejected.item()
        imitation = -torch.cat(logprobs[: self.chosen]).mean()
        return self.share * (dpo_loss(chosen, rejected, self.beta) + self.sft_weight * imitation)


def dpo_terms(
    pairs: Sequence[Sides], reference: SegmentScorer, beta: float, sft_weight: float = 0.0
) -> tuple[list[LossTerm], list[PairLoss]]:
    """The mean loss of the pairs. Both sides are one term, so the tree has their prompt once."""
    segments = [(*chosen, *rejected) for chosen, rejected in pairs]
    scores = iter(reference([segment for both in segments for segment in both]))
    losses = [
        PairLoss([next(scores) for _ in both], len(chosen), beta, sft_weight, 1 / len(pairs))
        for both, (chosen, _) in zip(segments, pairs, strict=True)
    ]
    return list(map(LossTerm, segments, losses)), losses
