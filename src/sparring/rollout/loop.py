"""An event loop on its own thread, so that tools keep running while the model computes."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Self, TypeVar

Value = TypeVar("Value")
_CLOSING_SECONDS = 15  # enough to kill a server that ignores being asked to stop


class BackgroundLoop:
    """One loop for a whole run, because async clients are bound to the first that they use."""

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._closers: list[Callable[[], Coroutine[Any, Any, None]]] = []
        self._thread = threading.Thread(target=self._run, name="sparring-episodes", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            concurrent.futures.wait([self.submit(c()) for c in self._closers], _CLOSING_SECONDS)
        finally:
            self.submit(_cancel_the_rest()).add_done_callback(
                lambda _: self._loop.call_soon_threadsafe(self._loop.stop)
            )
            self._thread.join(2)  # a thread that frees tensors as Python exits aborts the process

    def at_exit(self, close: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Have something closed, and waited for, before the loop stops."""
        self._closers.append(close)

    def submit(self, work: Coroutine[Any, Any, Value]) -> Future[Value]:
        """Start `work` on the loop."""
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _run(self) -> None:
        self._loop.run_forever()
        self._loop.close()


async def _cancel_the_rest() -> None:
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=1)
