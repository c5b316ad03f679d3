"""The supervised loss."""

from collections.abc import Sequence

from sparring.engine.terms import Term
from sparring.types import Segment


def sft_terms(segments: Sequence[Segment]) -> list[Term]:
    """The mean negative log-probability of the completions' tokens."""
    tokens = sum(len(segment.completion) for segment in segments)
    return [Term((one,), lambda logprobs_T: -logprobs_T.sum() / tokens) for one in segments]
