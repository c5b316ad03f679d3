"""Drawing tokens, and the request queue that the local samplers share."""

import asyncio
import math
import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.engine.requests import Request
from sparring.engine.terms import NOTHING_KNOWN, Known
from sparring.types import Segment

_PATIENCE_SECONDS = 0.25
_LONG_WAIT_SECONDS = 0.125
_IDLE_SECONDS = 0.005
_BLOCK = 128
_JUST_UNDER_ONE = 1 - 2**-50
Floats = NDArray[np.floating[Any]]


class Draft:
    """A request that is being answered."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.tokens = list(request.context)
        self.logprobs: list[float] = []
        self.path: list[int] = []  # the tree nodes that spell `tokens`, as far as known
        self.random = random.Random(request.seed)
        self.constraint = request.constraint() if request.constraint else None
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


class Distributions:
    """Next-token distributions, a row each, that drafts draw from with their own random numbers."""

    def __init__(self, logits_RV: Tensor) -> None:
        self._logits_RV = logits_RV.cpu()
        self._by_temperature: dict[float, tuple[Floats, Floats]] = {}

    def draw(self, row: int, draft: Draft) -> None:
        """Give the draft its next token."""
        if draft.constraint is None:
            self._draw(row, draft)
            return
        logits_V = self._logits_RV[row]
        allowed = np.frombuffer(draft.constraint.allowed(), dtype=np.uint8)[: len(logits_V)]
        tokens = torch.from_numpy(
            allowed.nonzero()[0] if allowed.any() else np.array([*draft.request.stop_ids])
        )
        masked_V = torch.full_like(logits_V, -torch.inf).index_copy_(0, tokens, logits_V[tokens])
        Distributions(masked_V[None])._draw(0, draft)
        draft.constraint.take(draft.tokens[-1])

    def _draw(self, row: int, draft: Draft) -> None:
        temperature = draft.request.temperature
        if (scale := temperature or 1.0) not in self._by_temperature:
            self._by_temperature[scale] = self._in_blocks(scale)
        blocks, ends = (table[row] for table in self._by_temperature[scale])
        if temperature == 0:
            token = int(blocks.argmax())
        elif draft.request.top_p < 1:
            token = _from_nucleus(blocks.ravel(), draft.request.top_p, draft.random.random())
        else:
            # The distribution is inverted in two steps, since its whole running sum is slow.
            point = draft.random.random() * ends[-1]
            block = int(ends.searchsorted(point, side="right"))
            start = ends[block - 1] if block else 0.0
            within = blocks[block].cumsum(dtype=np.float64)
            share = min((point - start) / (ends[block] - start), _JUST_UNDER_ONE)
            token = block * _BLOCK + int(within.searchsorted(share * within[-1], side="right"))
        draft.tokens.append(token)
        draft.logprobs.append(math.log(blocks.flat[token]))

    def _in_blocks(self, temperature: float) -> tuple[Floats, Floats]:
        """The probabilities, block by block, and their running sum at the end of each block."""
        logits_RV = self._logits_RV if temperature == 1 else self._logits_RV / temperature
        chances_RV = torch.softmax(logits_RV, dim=1)
        if missing := -chances_RV.shape[1] % _BLOCK:
            chances_RV = torch.nn.functional.pad(chances_RV, (0, missing))
        blocks = chances_RV.view(len(chances_RV), -1, _BLOCK)
        return blocks.numpy(), blocks.sum(2).cumsum(1, dtype=torch.float64).numpy()


def _from_nucleus(chances: Floats, top_p: float, draw: float) -> int:
    """One of the fewest likeliest tokens whose chances add up to `top_p`."""
    order = np.argsort(-chances, kind="stable")
    ends = chances[order].cumsum(dtype=np.float64)
    total = ends[ends.searchsorted(top_p * ends[-1])]
    return int(order[ends.searchsorted(draw * total, side="right")])


class LocalSampler(ABC):
    """Collects requests from an event loop's thread and answers them in batches on another."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity  # in tokens
        self.tokens_computed = 0
        self.repeatable = True  # false once a slow tool has decided who shared a batch
        self.model_in_use = threading.Lock()  # for other threads that would run the same model
        self._tools_were_slow = False
        self._arrivals: list[Draft] = []
        self._arrived = threading.Condition()

    @abstractmethod
    def advance(self, drafts: Sequence[Draft]) -> None:
        """Add at least one token to at least the first draft."""

    @abstractmethod
    def forget(self) -> None:
        """Drop whatever was computed with the present weights."""

    def hand_over(self, trunk: Sequence[int]) -> Known:
        """Forget, and return what can serve training on continuations of `trunk`."""
        self.forget()
        return NOTHING_KNOWN

    async def sample(self, request: Request) -> Segment:
        draft = Draft(request)
        with self._arrived:
            self._arrivals.append(draft)
            self._arrived.notify()
        return await asyncio.wrap_future(draft.future)

    def serve(self, players: Callable[[], int]) -> None:
        drafts: list[Draft] = []
        patience = _LONG_WAIT_SECONDS if self._tools_were_slow else _PATIENCE_SECONDS
        while players():
            if (waited := self._collect(drafts, players, patience)) >= patience:
                patience, self.repeatable = 0.0, False
            elif waited >= _LONG_WAIT_SECONDS:  # once is a hiccup; twice, it would be every pass
                patience = _LONG_WAIT_SECONDS
            if not drafts:
                continue
            drafts.sort(key=lambda draft: draft.request.rank)
            with self.model_in_use, torch.inference_mode():
                self.advance(drafts)
            for draft in drafts:
                if draft.finished and draft.future.set_running_or_notify_cancel():
                    draft.future.set_result(draft.segment())
                elif draft.request.watch:
                    draft.request.watch(draft.segment().completion)
            drafts = [draft for draft in drafts if not draft.future.done()]
        self._tools_were_slow = not patience

    def _collect(self, drafts: list[Draft], players: Callable[[], int], patience: float) -> float:
        """Take in new requests, and return for how long those kept waiting for stragglers.

        Waiting for quick tools makes batches, and so their rounding, the same in every run. Once
        patience has run out nobody waits, so a slow tool delays only its own episode.
        """
        waited = 0.0
        with self._arrived:
            while True:
                drafts += self._arrivals
                self._arrivals.clear()
                drafts[:] = [draft for draft in drafts if not draft.future.cancelled()]
                if len(drafts) >= players() or (drafts and waited >= patience):
                    return waited
                if not self._arrived.wait(_IDLE_SECONDS) and drafts:
                    waited += _IDLE_SECONDS
