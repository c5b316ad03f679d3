"""Runs the sampler on a thread of its own, for whichever requests are open."""

import asyncio
import logging
import threading
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Self

from sparring.engine.requests import Request, Sampler
from sparring.errors import SparringError, describe
from sparring.segments import Segment

_LOG = logging.getLogger("sparring")


class Batcher:
    """Answers concurrent requests with shared forward passes and a shared prefix cache."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._open: dict[asyncio.Task[object], asyncio.AbstractEventLoop] = {}
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="sparring-sampler", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join()

    def __len__(self) -> int:
        return len(self._open)

    async def sample(self, request: Request) -> Segment:
        """The whole completion, without log-probabilities."""
        *_, tokens = [tokens async for tokens in self.generate(request, watch=False)]
        return Segment(request.context, tokens)

    async def generate(self, request: Request, watch: bool) -> AsyncGenerator[tuple[int, ...]]:
        """Yield the completion, with `watch` also as it grows. Closing this stops the work."""
        loop = asyncio.get_running_loop()
        news: asyncio.Queue[tuple[int, ...]] = asyncio.Queue()

        def tell(tokens: tuple[int, ...]) -> None:
            loop.call_soon_threadsafe(news.put_nowait, tokens)

        def close(task: asyncio.Task[object]) -> None:
            del self._open[task]
            news.put_nowait(())

        task = loop.create_task(
            self._sampler.sample(replace(request, watch=tell if watch else None))
        )
        self._open[task] = loop
        task.add_done_callback(close)
        self._wake.set()
        try:
            while tokens := await news.get():
                yield tokens
            if task.cancelled():
                raise SparringError("the model failed on this request. The server's log says why.")
            yield task.result().completion
        finally:
            task.cancel()

    def _work(self) -> None:
        while not self._stopping:
            self._wake.wait()
            self._wake.clear()
            try:
                self._sampler.serve(lambda: 0 if self._stopping else len(self._open))
            except Exception as error:  # such as a lack of memory, which may pass
                _LOG.error("Sampling failed: %s", describe(error))
                for task, loop in self._open.copy().items():
                    loop.call_soon_threadsafe(task.cancel)
