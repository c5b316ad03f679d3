"""What the learner is asked to compute: segments, each set with its own loss."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

from torch import Tensor

from sparring.engine.cache import KeysValues
from sparring.engine.tape import Tape
from sparring.engine.tree import shared_length
from sparring.types import Segment


@dataclass(frozen=True)
class Term:
    """One addend of an update's loss.

    `loss` gets a tensor for each segment: the log-probability of each completion token, [T], or
    with `distributions` the log-probabilities of the whole vocabulary there, [T, V]. A term is
    never cut, and it carries its own normalisation, so the gradient does not depend on the cuts.
    A loss that remembers what it saw does so in its attributes, which a cluster brings back.
    """

    segments: tuple[Segment, ...]
    loss: Callable[..., Tensor]
    temperature: float = 1.0
    distributions: bool = False
    constant: int = 0  # leading tokens that the gradient need not go back through


@dataclass(frozen=True)
class Known:
    """What sampling computed with the present weights, and training can use."""

    trunk: KeysValues | None = None  # of the terms' common context
    tape: Tape | None = None


NOTHING_KNOWN = Known()
Piece = list[tuple[Term, list[Tensor]]]


class Scorer(Protocol):
    """Computes what terms ask for, a memory budget's worth at a time."""

    capacity: int  # in tokens
    tokens_computed: int

    def pieces(self, terms: Sequence[Term], known: Known = NOTHING_KNOWN) -> Iterator[Piece]:
        """Yield terms with their tensors. Backpropagate each piece before taking the next."""

    def passes(self, terms: Sequence[Term]) -> list[Sequence[Term]]:
        """The terms in batches that share no computation."""

    def one_pass(self, terms: Sequence[Term]) -> Piece:
        """One of those batches, in exactly one forward pass."""


def model_input(segment: Segment) -> tuple[int, ...]:
    """The tokens that must be computed: the last one predicts nothing."""
    return segment.context + segment.completion[:-1]


def depth_first(terms: Sequence[Term]) -> list[Term]:
    """The terms as a walk of their tree meets them, so that neighbours share the most."""
    return sorted(terms, key=lambda term: model_input(term.segments[0]))


def tree_size(terms: Sequence[Term]) -> int:
    """The number of distinct prefixes."""
    sequences = sorted(model_input(segment) for term in terms for segment in term.segments)
    return sum(len(b) - shared_length(a, b) for a, b in pairwise([(), *sequences]))


def node_counts(terms: Sequence[Term]) -> tuple[list[int], list[int]]:
    """Each term's nodes when it is alone, and those that it adds to the term before it."""
    sizes = [tree_size([term]) for term in terms]
    added = (tree_size(pair) - n for pair, n in zip(pairwise(terms), sizes, strict=False))
    return sizes, [0, *added]
