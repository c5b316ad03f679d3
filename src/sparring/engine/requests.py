"""The sampler interface, which needs no tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from sparring.segments import Segment


class Constraint(Protocol):
    """Limits one completion to a grammar."""

    def take(self, token: int) -> bool:
        """Advance by this token, or return False if it may not come next."""

    def allowed(self) -> bytes | None:
        """After a refusal: a byte for each token, zero if it is barred. None bars no others."""

    def forced(self) -> list[int]:
        """The tokens that are sure to come next."""


class Grammar(Protocol):
    """Makes a constraint for each completion. A remote sampler uses the JSON `schema`, if any."""

    @property
    def schema(self) -> dict[str, Any] | None: ...

    def __call__(self) -> Constraint: ...


@dataclass(frozen=True)
class Request:
    """Asks for one completion. Temperature 0 is greedy."""

    context: tuple[int, ...]
    max_tokens: int
    temperature: float
    seed: int
    stop_ids: frozenset[int]
    rank: int = 0  # lower ranks are served first when memory is short
    top_p: float = 1.0  # never lowered in training, which needs the whole distribution
    watch: Callable[[tuple[int, ...]], None] | None = None  # called with the completion so far
    constraint: Grammar | None = None


class Sampler(Protocol):
    """Token ids in, token ids and log-probabilities out."""

    async def sample(self, request: Request) -> Segment:
        """Wait for a completion. It includes the stop token, if one was sampled."""

    def serve(self, callers: Callable[[], int]) -> None:
        """Answer requests on this thread until `callers`, the count of those who may ask, is 0."""

    def forget(self) -> None:
        """Drop whatever was computed with the present weights."""
