"""A heartbeat, by which the driver tells a slow worker from one that hangs."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_BEAT_SECONDS = 0.5


@contextmanager
def beating(file: Path, progress: Callable[[], int]) -> Iterator[None]:
    """Keep a count of the work done in a file, since a busy worker can answer no question."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with suppress(OSError):
                file.write_text(str(progress()), encoding="ascii")

    (thread := threading.Thread(target=beat, name="sparring-pulse", daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        file.unlink(missing_ok=True)


def hangs(work: Future[Any], file: Path, seconds: float) -> bool:
    """Wait for the work. Returns True as soon as its count has stood still for `seconds`."""
    seen, since = "", time.monotonic()
    while wait([work], _BEAT_SECONDS).not_done:
        with suppress(OSError):
            if (count := file.read_text(encoding="ascii")) not in ("", seen):
                seen, since = count, time.monotonic()
        if time.monotonic() - since > seconds:
            file.unlink(missing_ok=True)
            return True
    return False
