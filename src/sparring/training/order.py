"""Which tasks come next."""

from collections.abc import Sequence
from typing import TypeVar

from sparring.envs.replay import ReadyTask
from sparring.seeds import derive_seed, shuffled

Item = TypeVar("Item")


def take(items: Sequence[Item], start: int, count: int, seed: int) -> list[Item]:
    """A stretch of the endless sequence that shuffles `items` anew for every epoch."""
    places = [divmod(position, len(items)) for position in range(start, start + count)]
    epochs = {e: shuffled(items, derive_seed(seed, "epoch", e)) for e in {e for e, _ in places}}
    return [epochs[epoch][index] for epoch, index in places]


def varied_examples(tasks: Sequence[ReadyTask], count: int, seed: int) -> list[ReadyTask]:
    """`count` tasks that show as many tools as they can: RL cannot reward what is never tried."""
    remaining = shuffled(tasks, derive_seed(seed, "examples"))
    chosen: list[ReadyTask] = []
    shown: set[str] = set()
    while remaining and len(chosen) < count:
        if all(_tools_used(ready) <= shown for ready in remaining):
            shown = set()
        best = max(remaining, key=lambda ready: len(_tools_used(ready) - shown))
        remaining.remove(best)
        chosen.append(best)
        shown |= _tools_used(best)
    return chosen


def _tools_used(ready: ReadyTask) -> set[str]:
    return {call.name for turn in ready.task.turns for call in turn.calls or []}
