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


class PendingReply:
    """A request that is being answered, with the tokens sampled for it so far."""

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
        stopped = bool(self.logprobs) and self.tokens[-1] in self.request.stop_ids
        return stopped or self.room <= 0

    def segment(self) -> Segment:
        context = self.request.context
        return Segment(context, tuple(self.tokens[len(context) :]), tuple(self.logprobs))


class Distributions:
    """Next-token distributions, a row each. Every reply draws with its own random numbers."""

    def __init__(self, logits_RV: Tensor) -> None:
        self._logits_RV = logits_RV.cpu()
        self._by_temperature: dict[float, tuple[Floats, Floats]] = {}

    def draw(self, row: int, reply: PendingReply) -> None:
        """Append the reply's next token, drawn from this row."""
        self._draw(row, reply)
        if not reply.constraint:
            return
        # Masks are slow, and most draws need none. Drawing again gives the same distribution.
        logits_V = self._logits_RV[row]
        while not reply.constraint.take(reply.tokens[-1]):
            logits_V = _masked(logits_V, reply.constraint.allowed(), reply.tokens.pop())
            if logits_V.max() == -torch.inf:
                reply.tokens.append(min(reply.request.stop_ids))
                return
            reply.logprobs.pop()
            Distributions(logits_V[None])._draw(0, reply)

    def _draw(self, row: int, reply: PendingReply) -> None:
        temperature = reply.request.temperature
        if (scale := temperature or 1.0) not in self._by_temperature:
            self._by_temperature[scale] = self._in_blocks(scale)
        blocks, ends = (table[row] for table in self._by_temperature[scale])
        if temperature == 0:
            token = int(blocks.argmax())
        elif reply.request.top_p < 1:
            token = _from_nucleus(blocks.ravel(), reply.request.top_p, reply.random.random())
        else:
            # The distribution is inverted in two steps, since its whole running sum is slow.
            point = reply.random.random() * ends[-1]
            block = int(ends.searchsorted(point, side="right"))
            start = ends[block - 1] if block else 0.0
            within = blocks[block].cumsum(dtype=np.float64)
            share = min((point - start) / (ends[block] - start), _JUST_UNDER_ONE)
            token = block * _BLOCK + int(within.searchsorted(share * within[-1], side="right"))
        reply.tokens.append(token)
        reply.logprobs.append(math.log(blocks.flat[token]))

    def _in_blocks(self, temperature: float) -> tuple[Floats, Floats]:
        """The probabilities, block by block, and their running sum at the end of each block."""
        logits_RV = self._logits_RV if temperature == 1 else self._logits_RV / temperature
        chances_RV = torch.softmax(logits_RV, dim=1)
        if missing := -chances_RV.shape[1] % _BLOCK:
            chances_RV = torch.nn.functional.pad(chances_RV, (0, missing))
        blocks = chances_RV.view(len(chances_RV), -1, _BLOCK)
        return blocks.numpy(), blocks.sum(2).cumsum(1, dtype=torch.float64).numpy()


def _masked(logits_V: Tensor, allowed: bytes | None, refused: int) -> Tensor:
    barred_V = np.full(len(logits_V), allowed is not None)  # a model may have spare rows
    known = np.frombuffer(allowed or b"", np.uint8)[: len(logits_V)]
    barred_V[: len(known)] = known == 0
    barred_V[refused] = True
    return logits_V.masked_fill(torch.from_numpy(barred_V), -torch.inf)


def _from_nucleus(chances: Floats, top_p: float, draw: float) -> int:
    """Draw from the smallest set of tokens whose probabilities add up to `top_p`."""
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
        self._arrivals: list[PendingReply] = []
        self._arrived = threading.Condition()

    @abstractmethod
    def advance(self, replies: Sequence[PendingReply]) -> None:
        """Add at least one token to at least the first reply."""

    @abstractmethod
    def forget(self) -> None:
        """Drop whatever was computed with the present weights."""

    def hand_over(self, trunk: Sequence[int]) -> Known:
        """Clear the cache, and return what training on continuations of `trunk` can reuse."""
        self.forget()
        return NOTHING_KNOWN

    async def sample(self, request: Request) -> Segment:
        reply = PendingReply(request)
        with self._arrived:
            self._arrivals.append(reply)
            self._arrived.notify()
        return await asyncio.wrap_future(reply.future)

    def serve(self, callers: Callable[[], int]) -> None:
        replies: list[PendingReply] = []
        patience = _LONG_WAIT_SECONDS if self._tools_were_slow else _PATIENCE_SECONDS
        while callers():
            if (waited := self._collect(replies, callers, patience)) >= patience:
                patience, self.repeatable = 0.0, False
            elif waited >= _LONG_WAIT_SECONDS:  # once is a hiccup; twice, it would be every pass
                patience = _LONG_WAIT_SECONDS
            if not replies:
                continue
            replies.sort(key=lambda reply: reply.request.rank)
            with self.model_in_use, torch.inference_mode():
                self.advance(replies)
            for reply in replies:
                if reply.finished and reply.future.set_running_or_notify_cancel():
                    reply.future.set_result(reply.segment())
                elif reply.request.watch:
                    reply.request.watch(reply.segment().completion)
            replies = [reply for reply in replies if not reply.future.done()]
        self._tools_were_slow = not patience

    def _collect(
        self, replies: list[PendingReply], callers: Callable[[], int], patience: float
    ) -> float:
        """Take in new requests, and return for how many seconds they waited for the others.

        Waiting for quick tools makes batches, and so their rounding, the same in every run. Once
        patience has run out nobody waits, so a slow tool delays only its own episode.
        """
        waited = 0.0
        with self._arrived:
            while True:
                replies += self._arrivals
                self._arrivals.clear()
                replies[:] = [reply for reply in replies if not reply.future.cancelled()]
                if len(replies) >= callers() or (replies and waited >= patience):
                    return waited
                if not self._arrived.wait(_IDLE_SECONDS) and replies:
                    waited += _IDLE_SECONDS
