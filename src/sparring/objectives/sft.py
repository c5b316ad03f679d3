"""The supervised loss."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from sparring.segments import LossTerm, Segment

if TYPE_CHECKING:
    from torch import Tensor

# Whether to call or to speak is decided by one token among dozens.
_FIRST_TOKEN = 2.0
PROSE_WEIGHT = 0.2  # of a spoken token, whose wording cannot be predicted, against one of a call


def _loss(first: float, rest: float, logprobs_T: "Tensor") -> "Tensor":
    return -first * logprobs_T[0] - rest * logprobs_T[1:].sum()


def sft_terms(segments: Sequence[Segment], weight: float = 1.0) -> list[LossTerm]:
    """The mean negative log-probability of the completions' tokens, times `weight`."""
    tokens = sum(len(segment.completion) for segment in segments)
    return [
        LossTerm((one,), lambda logprobs_T: -weight * logprobs_T.sum() / tokens) for one in segments
    ]


def balanced_sft_terms(segments: Sequence[Segment], weights: Sequence[float]) -> list[LossTerm]:
    """A weighted mean: each completion's weight holds for all of its tokens but the first."""
    pairs = list(zip(segments, weights, strict=True))
    total = sum(_FIRST_TOKEN + weight * (len(one.completion) - 1) for one, weight in pairs)
    return [LossTerm((one,), partial(_loss, _FIRST_TOKEN / total, w / total)) for one, w in pairs]
