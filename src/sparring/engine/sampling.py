"""The sampler interface, and the request queue that the local samplers share."""

import asyncio
import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from sparring.engine.cache import KeysValues
from sparring.types import Segment

_PATIENCE_SECONDS = 0.05
_IDLE_SECONDS = 0.005


@dataclass(frozen=True)
class Request:
    """Asks for one completion. Temperature 0 is greedy."""

    context: tuple[int, ...]
    max_tokens: int
    temperature: float
    seed: int
    stop_ids: frozenset[int]
    rank: int = 0  # lower ranks are served first when memory is short


class Sampler(Protocol):
    """Token ids in, token ids and log-probabilities out."""

    async def sample(self, request: Request) -> Segment:
        """Wait for a completion. It includes the stop token, if one was sampled."""

    def serve(self, players: Callable[[], int]) -> None:
        """Work on the calling thread while any of the coroutines that may call `sample` remain."""


class Draft:
    """A request that is being answered."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.tokens = list(request.context)
        self.logprobs: list[float] = []
        self.path: list[int] = []  # the tree nodes that spell `tokens`, as far as known
        self.random = random.Random(request.seed)
        self.future: Future[Segment] = Future()

    @property
    def room(self) -> int:
        """How many more tokens it may write."""
        return self.request.max_tokens - len(self.logprobs)

    @property
    def finished(self) -> bool:
        """Whether it has stopped or used up its tokens."""
        stopped = bool(self.logprobs) and self.tokens[-1] in self.request.stop_ids
        return stopped or self.room <= 0

    def segment(self) -> Segment:
        """What it has written so far."""
        context = self.request.context
        return Segment(context, tuple(self.tokens[len(context) :]), tuple(self.logprobs))


def draw(logits_V: Tensor, drafts: Sequence[Draft]) -> None:
    """Give each draft its next token, by inverting the distribution at its own random number."""
    for temperature in {draft.request.temperature for draft in drafts}:
        logprobs_V = torch.log_softmax(logits_V / (temperature or 1.0), dim=0)
        alike = [draft for draft in drafts if draft.request.temperature == temperature]
        if temperature == 0:
            tokens = [int(logprobs_V.numpy().argmax())] * len(alike)
        else:
            cumulative_V = logprobs_V.exp().cumsum(0, dtype=torch.float64).numpy()
            points = [draft.random.random() * cumulative_V[-1] for draft in alike]
            tokens = cumulative_V.searchsorted(points, side="right").tolist()
        for draft, token in zip(alike, tokens, strict=True):
            draft.tokens.append(token)
            draft.logprobs.append(float(logprobs_V[token]))


class LocalSampler(ABC):
    """Collects requests from an event loop's thread and answers them in batches on another."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity  # in tokens
        self.tokens_computed = 0
        self._arrivals: list[Draft] = []
        self._arrived = threading.Condition()

    @abstractmethod
    def advance(self, drafts: Sequence[Draft]) -> None:
        """Add at least one token to at least the first draft."""

    @abstractmethod
    def forget(self) -> None:
        """Drop whatever was computed with the present weights."""

    def keys_values(self, tokens: Sequence[int]) -> KeysValues | None:
        """The keys and values of a sequence, if the sampler still has them all."""
        return None

    async def sample(self, request: Request) -> Segment:
        draft = Draft(request)
        with self._arrived:
            self._arrivals.append(draft)
            self._arrived.notify()
        return await asyncio.wrap_future(draft.future)

    def serve(self, players: Callable[[], int]) -> None:
        drafts: list[Draft] = []
        patient = True
        while players():
            patient = self._collect(drafts, players, patient)
            if not drafts:
                continue
            drafts.sort(key=lambda draft: draft.request.rank)
            with torch.inference_mode():
                self.advance(drafts)
            for draft in drafts:
                if draft.finished and draft.future.set_running_or_notify_cancel():
                    draft.future.set_result(draft.segment())
            drafts = [draft for draft in drafts if not draft.future.done()]

    def _collect(self, drafts: list[Draft], players: Callable[[], int], patient: bool) -> bool:
        """Take in new requests, and return whether it is still worth waiting for stragglers.

        Waiting for quick tools makes batches, and so their rounding, the same in every run. After
        one slow call nobody waits, so a slow tool delays only its own episode.
        """
        waited = 0.0
        with self._arrived:
            while True:
                drafts += [draft for draft in self._arrivals if not draft.future.cancelled()]
                self._arrivals.clear()
                if len(drafts) >= players() or (drafts and not patient):
                    return patient
                if not self._arrived.wait(_IDLE_SECONDS) and drafts:
                    waited += _IDLE_SECONDS
                patient &= waited < _PATIENCE_SECONDS
