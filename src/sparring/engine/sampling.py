"""The request queue that the local samplers share."""

import asyncio
import random
import threading
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext

import torch

from sparring.engine.requests import Request
from sparring.engine.terms import NOTHING_KNOWN, Known
from sparring.segments import Segment

_PATIENCE_SECONDS = 0.25
_LONG_WAIT_SECONDS = 0.125
_IDLE_SECONDS = 0.005


class PendingReply:
    """A request that is being answered, with the tokens sampled for it so far."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.tokens = list(request.context)
        self.logprobs: list[float] = []
        self.path = array("q")  # the tree nodes that spell `tokens`, as far as known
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

    def decoding(self) -> AbstractContextManager[None]:
        """A context for many calls of `advance` with the same weights."""
        return nullcontext()

    def serve(self, callers: Callable[[], int]) -> None:
        with self.decoding():
            self._serve(callers)

    def _serve(self, callers: Callable[[], int]) -> None:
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
