"""Loads and runs the user's own Python, without letting it stall the run."""

import asyncio
import hashlib
import importlib
import inspect
import queue
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from sparring.errors import InputError, describe, suggest

Value = TypeVar("Value")


class Overdue(Exception):
    """User code outlasted its limit. Unlike TimeoutError, that code cannot raise it itself."""


def split_reference(reference: str) -> tuple[str, str]:
    """The source and the name in "shop.py:Shop". The name is empty for a whole module."""
    source, _, name = reference.rpartition(":")
    return (source, name) if source and name.isidentifier() else (reference, "")


def load_object(reference: str, key: str) -> Any:
    """What "file.py", "file.py:name" or "package.module:name" in the setting `key` refers to."""
    source, name = split_reference(reference)
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"'{key}': there is no file {source}. Check the path.")
    try:
        module = (
            _run_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
        )
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == source]
        raise InputError(
            f"'{key}': cannot import {source}{''.join(lines[-1:])} ({describe(error)}). "
            "Fix that code, or name it as 'file.py:Name'."
        ) from error
    if name and not hasattr(module, name):
        public = [known for known in vars(module) if not known.startswith("_")]
        raise InputError(f"'{key}': {source} defines no '{name}'. {suggest(name, public)}")
    return getattr(module, name) if name else module


def load_plugin(reference: str, key: str) -> Any:
    """Load an object, running its file again only if it changed, so that classes stay the same."""
    source = Path(split_reference(reference)[0])
    return _load_version(reference, key, source.read_bytes() if source.is_file() else b"")


@lru_cache(maxsize=32)
def _load_version(reference: str, key: str, _code: bytes) -> Any:
    return load_object(reference, key)


def _run_file(path: Path) -> ModuleType:
    # The suffix keeps a file called json.py from replacing the real module.
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


class Worker:
    """Runs one episode's code on one thread.

    One thread, because objects such as SQLite connections refuse any other; a daemon, so that a
    call that never returns cannot keep the process alive.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._runner = asyncio.Runner()
        threading.Thread(target=self._work, name="sparring-worker", daemon=True).start()

    async def run(self, job: Callable[[], Any], *, own_loop: bool = False) -> Any:
        """The result of `job()`, awaited if it is awaitable.

        On the thread's `own_loop`, code that blocks stalls nobody else, but it cannot use a client
        that other episodes use too.
        """
        value = await self._on_thread(job)
        if not inspect.isawaitable(value):
            return value
        if not own_loop:
            return await value
        abandoned: Future[None] = Future()

        async def until_abandoned() -> Any:
            task = asyncio.ensure_future(value)
            asyncio.wrap_future(abandoned).add_done_callback(lambda _: task.cancel())
            return await task

        try:
            return await self._on_thread(lambda: self._runner.run(until_abandoned()))
        finally:
            abandoned.cancel()

    def close(self) -> None:
        """Let the thread end after its present job."""
        self._jobs.put(None)

    async def _on_thread(self, job: Callable[[], Any]) -> Any:
        future: Future[Any] = Future()
        self._jobs.put((job, future))
        return await asyncio.wrap_future(future)

    def _work(self) -> None:
        for job, future in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                # None of these may enter the event loop.
                except (SystemExit, StopIteration, asyncio.CancelledError) as error:
                    future.set_exception(RuntimeError(describe(error)))
                except Exception as error:
                    future.set_exception(error)
        self._runner.close()


async def within(seconds: float, work: Awaitable[Value]) -> Value:
    """Await `work`, raising Overdue on time even if it ignores being cancelled."""
    task = asyncio.ensure_future(work)
    try:
        if not (await asyncio.wait([task], timeout=seconds))[0]:
            raise Overdue(f"no result within {seconds:g} seconds")
        return task.result()
    finally:
        task.cancel()


async def run_alone(job: Callable[[], Any], seconds: float) -> Any:
    """The result of one job, on a worker of its own and within a time limit."""
    worker = Worker()
    try:
        return await within(seconds, worker.run(job))
    finally:
        worker.close()
