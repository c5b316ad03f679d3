"""The supervised loss."""

from collections.abc import Sequence

from sparring.engine.terms import Term
from sparring.types import Episode


def sft_terms(episodes: Sequence[Episode]) -> list[Term]:
    """The mean negative log-probability of the tokens that the agent wrote."""
    tokens = sum(episode.generated_tokens for episode in episodes)
    return [
        Term((segment,), lambda logprobs_T: -logprobs_T.sum() / tokens)
        for episode in episodes
        for segment in episode.segments
    ]
