"""Which tasks come next."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from sparring.envs.replay import ReadyTask
from sparring.seeds import derive_seed, shuffled

Item = TypeVar("Item")
_REPEAT_WORTH = 0.25


def take(items: Sequence[Item], start: int, count: int, seed: int) -> list[Item]:
    """A stretch of the endless sequence that shuffles `items` anew for every epoch."""
    places = [divmod(position, len(items)) for position in range(start, start + count)]
    epochs = {e: shuffled(items, derive_seed(seed, "epoch", e)) for e in {e for e, _ in places}}
    return [epochs[epoch][index] for epoch, index in places]


def varied_examples(tasks: Sequence[ReadyTask], count: int, seed: int) -> list[ReadyTask]:
    """`count` tasks that differ as much as they can: RL cannot reward what is never tried."""
    remaining = [(ready, _traits(ready)) for ready in shuffled(tasks, derive_seed(seed, "sft"))]
    chosen: list[ReadyTask] = []
    shown: Counter[object] = Counter()
    while remaining and len(chosen) < count:
        novelty = [sum(_REPEAT_WORTH ** shown[t] for t in traits) for _, traits in remaining]
        ready, traits = remaining.pop(novelty.index(max(novelty)))
        chosen.append(ready)
        shown.update(traits)
    return chosen


def _traits(ready: ReadyTask) -> list[object]:
    """The tools that a task calls, and how many calls each of its turns takes."""
    turns = [turn.calls or [] for turn in ready.task.turns]
    return [*sorted({call.name for calls in turns for call in calls}), tuple(map(len, turns))]
