"""What the engine samples and learns from. It is apart from `types`, which needs pydantic."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Segment:
    """A context and the completion written in it. Only completions ever carry loss."""

    context: tuple[int, ...]
    completion: tuple[int, ...]
    logprobs: tuple[float, ...] | None = None  # None where the completion was not sampled


@dataclass(frozen=True)
class LossTerm:
    """One term of an update's loss.

    `loss` gets a tensor for each segment: the log-probability of each completion token, [T], or
    with `distributions` the log-probabilities of the whole vocabulary there, [T, V]. It returns a
    scalar. A term is never cut, and it carries its own normalisation, so the gradient does not
    depend on the cuts. A loss that remembers what it saw does so in its attributes, which a cluster
    brings back.
    """

    segments: tuple[Segment, ...]
    loss: Callable[..., "Tensor"]
    temperature: float = 1.0
    distributions: bool = False
    constant: int = 0  # leading tokens that the gradient need not go back through
    states: bool = False  # `loss` gets what the output layer reads instead, [T, E]
