"""The supervised loss."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from sparring.engine.terms import Term
from sparring.types import Segment

# Whether to call or to speak is decided by one token among dozens.
_FIRST_TOKEN = 2.0


@dataclass(frozen=True)
class _WeightedLoss:
    first: float
    rest: float

    def __call__(self, logprobs_T: Tensor) -> Tensor:
        return -self.first * logprobs_T[0] - self.rest * logprobs_T[1:].sum()


def sft_terms(segments: Sequence[Segment], weight: float = 1.0) -> list[Term]:
    """The mean negative log-probability of the completions' tokens, times `weight`."""
    tokens = sum(len(segment.completion) for segment in segments)
    return [
        Term((one,), lambda logprobs_T: -weight * logprobs_T.sum() / tokens) for one in segments
    ]


def balanced_sft_terms(segments: Sequence[Segment], weights: Sequence[float]) -> list[Term]:
    """A weighted mean: each completion's weight holds for all of its tokens but the first."""
    pairs = list(zip(segments, weights, strict=True))
    total = sum(_FIRST_TOKEN + weight * (len(one.completion) - 1) for one, weight in pairs)
    return [Term((one,), _WeightedLoss(_FIRST_TOKEN / total, w / total)) for one, w in pairs]
