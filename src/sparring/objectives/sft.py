"""The supervised loss."""

from collections.abc import Sequence

from sparring.engine.terms import Term
from sparring.types import Segment


def sft_terms(segments: Sequence[Segment], weight: float = 1.0) -> list[Term]:
    """The mean negative log-probability of the completions' tokens, times `weight`."""
    tokens = sum(len(segment.completion) for segment in segments)
    return [
        Term((one,), lambda logprobs_T: -weight * logprobs_T.sum() / tokens) for one in segments
    ]
