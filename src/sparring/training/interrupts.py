"""Turns Ctrl-C and SIGTERM into an exception, but never in the middle of a commit."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class Interrupted(KeyboardInterrupt):
    """The run was asked to stop. Like Ctrl-C itself, it passes through `except Exception`."""


class Interrupts:
    """While entered, a signal raises Interrupted at once, or at the end of a `deferred` block."""

    def __init__(self) -> None:
        self._deferring = False
        self._requested = False
        self._previous: dict[int, Any] = {}

    @property
    def requested(self) -> bool:
        """Whether a signal has come."""
        return self._requested

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Let a block finish, so that weights, counters and files stay in step."""
        already_stopping = self._requested
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False
        if self._requested and not already_stopping:
            raise Interrupted

    def _on_signal(self, *_: object) -> None:
        first = not self._requested
        self._requested = True
        if first and not self._deferring:
            raise Interrupted
