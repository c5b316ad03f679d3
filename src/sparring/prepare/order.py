"""Which tasks come next."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from sparring.envs.decisions import count_decisions, decisions_of
from sparring.envs.replay import PreparedTask
from sparring.seeds import derive_seed, shuffled

_REPEAT_WORTH = 0.25


def take(tasks: Sequence[PreparedTask], start: int, count: int, seed: int) -> list[PreparedTask]:
    """The `count` tasks from position `start`, where every epoch has a new order."""
    places = [divmod(position, len(tasks)) for position in range(start, start + count)]
    epochs = {e: _spread(tasks, derive_seed(seed, "epoch", e)) for e in {e for e, _ in places}}
    return [epochs[epoch][index] for epoch, index in places]


def take_decisions(
    tasks: Sequence[PreparedTask], start: int, count: int, seed: int
) -> list[PreparedTask]:
    """As `take`, counting each decision of a log. Those stay together: they share a prefix."""
    size, taken = count_decisions(tasks), list[PreparedTask]()
    while len(taken) < count:
        epoch, place = divmod(start + len(taken), size)
        for ready in take(tasks, epoch * len(tasks), len(tasks), seed):
            own = count_decisions([ready])
            taken += decisions_of(ready)[max(0, place) :] if place < own else []
            if len(taken) >= count:
                break
            place -= own
    return taken[:count]


def _spread(tasks: Sequence[PreparedTask], seed: int) -> list[PreparedTask]:
    """A shuffle that spaces tasks with the same first calls evenly.

    A step full of one tool teaches a small model to call that tool whatever it is asked.
    """
    alike: dict[tuple[str, ...], list[PreparedTask]] = defaultdict(list)
    for ready in shuffled(tasks, seed):
        alike[tuple(call.name for call in ready.task.turns[0].calls or [])].append(ready)
    rng = random.Random(derive_seed(seed, "places"))
    placed = [
        ((index + rng.random()) / len(members), ready)
        for members in alike.values()
        for index, ready in enumerate(members)
    ]
    return [ready for _, ready in sorted(placed, key=lambda pair: pair[0])]


def varied_examples(tasks: Sequence[PreparedTask], count: int, seed: int) -> list[PreparedTask]:
    """`count` tasks that differ as much as they can: RL cannot reward what is never tried."""
    remaining = [(ready, _traits(ready)) for ready in shuffled(tasks, derive_seed(seed, "sft"))]
    chosen: list[PreparedTask] = []
    shown: Counter[object] = Counter()
    while remaining and len(chosen) < count:
        novelty = [
            sum(weight * _REPEAT_WORTH ** shown[trait] for trait, weight in traits.items())
            for _, traits in remaining
        ]
        ready, traits = remaining.pop(novelty.index(max(novelty)))
        chosen.append(ready)
        shown.update(list(traits))
    return chosen


def _traits(ready: PreparedTask) -> dict[object, float]:
    """A task's tools, its calls per turn, and the words that ask for them, each with a weight."""
    turns = [[one.call for one in turn.actions if one.call] for turn in ready.reference or []]
    calls = [call for calls in turns for call in calls]
    values = _words(" ".join(str(value) for call in calls for value in call.arguments.values()))
    wording = sorted(_words(ready.task.turns[0].user) - values)
    traits: dict[object, float] = {("word", word): 1 / len(wording) for word in wording}
    return traits | {call.name: 1.0 for call in calls} | {tuple(map(len, turns)): 1.0}


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
