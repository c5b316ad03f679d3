"""The scorer interface, and the sizes of the token trees that loss terms form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

from torch import Tensor

from sparring.engine.activations import ActivationCache
from sparring.engine.cache import KeysValues
from sparring.engine.tree import shared_length
from sparring.segments import LossTerm, Segment


@dataclass(frozen=True)
class Known:
    """What sampling has already computed with the present weights, for training to reuse."""

    trunk: KeysValues | None = None  # of the terms' common context
    activations: ActivationCache | None = None


NOTHING_KNOWN = Known()
Piece = list[tuple[LossTerm, list[Tensor]]]


class Scorer(Protocol):
    """Computes the log-probabilities of loss terms, in pieces that fit the memory budget."""

    capacity: int  # in tokens
    tokens_computed: int

    def pieces(self, terms: Sequence[LossTerm], known: Known = NOTHING_KNOWN) -> Iterator[Piece]:
        """Yield terms with their tensors. Backpropagate each piece before taking the next."""

    def passes(self, terms: Sequence[LossTerm]) -> list[Sequence[LossTerm]]:
        """The terms in batches that share no computation."""

    def one_pass(self, terms: Sequence[LossTerm]) -> Piece:
        """Score one batch from `passes`, in exactly one forward pass."""


def model_input(segment: Segment) -> tuple[int, ...]:
    """The tokens that must be computed: the last one predicts nothing."""
    return segment.context + segment.completion[:-1]


def depth_first(terms: Sequence[LossTerm]) -> list[LossTerm]:
    """Sort terms in their tree's depth-first order, so that neighbours share the most."""
    return sorted(terms, key=lambda term: model_input(term.segments[0]))


def tree_size(terms: Sequence[LossTerm]) -> int:
    """The number of distinct prefixes."""
    sequences = sorted(model_input(segment) for term in terms for segment in term.segments)
    return sum(len(b) - shared_length(a, b) for a, b in pairwise([(), *sequences]))


def node_counts(terms: Sequence[LossTerm]) -> tuple[list[int], list[int]]:
    """Each term's nodes when it is alone, and those that it adds to the term before it."""
    sizes = [tree_size([term]) for term in terms]
    added = (tree_size(pair) - n for pair, n in zip(pairwise(terms), sizes, strict=False))
    return sizes, [0, *added]
