"""The curriculum's pipeline outside a run: variants of the training tasks, as a task file."""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from sparring.data.tasks import format_tasks
from sparring.envs.replay import PreparedTask
from sparring.errors import InputError, SparringError
from sparring.methods.curriculum.duplicates import fingerprints, known_fingerprints
from sparring.methods.curriculum.pool import Solution
from sparring.methods.curriculum.queue import OrderQueue, open_queue, require_authors
from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.methods.curriculum.synthesizer import (
    Arrival,
    Order,
    is_scripted,
    needs_solution,
    solution_among,
    tally,
    unless_known,
)
from sparring.prepare.setup import Setup
from sparring.progress import Observer
from sparring.rollout.episode import RolloutRequest
from sparring.runs.files import write_whole
from sparring.seeds import derive_seed, shuffled
from sparring.training.model import LoadedModel

_ORDERS_A_BATCH = 32
_FRUITLESS_ORDERS = 8  # in a row, and at least one for each seed, before `count` is given up


def synthesise(
    setup: Setup,
    settings: CurriculumSettings,
    load_model: Callable[[], LoadedModel],
    out: Path,
    count: int | None,
    observer: Observer,
) -> dict[str, Any]:
    """Write `count` variants, or else try for one of each training task."""
    started, model = time.monotonic(), cache(load_model)
    require_authors(setup, settings)
    tasks = [ready for ready in setup.splits["tasks"] if is_scripted(ready.task)]
    solutions = _solutions([r for r in tasks if needs_solution(r.task)], setup, model)
    seeds = [r for r in tasks if not needs_solution(r.task) or r.task.id in solutions]
    if not seeds:
        raise InputError(
            "no task has 'calls' to imitate, and the model solved none. Give some tasks their "
            "calls, or name a trained run."
        )
    replies, note = out.with_name(f"{out.name}.replies"), observer.note
    with open_queue(setup, settings, replies, lambda: model().runner.sampler, note) as queue:
        queue.lend(solutions)
        arrivals: list[Arrival] = []
        try:
            _order(setup, queue, seeds, solutions, count, arrivals, observer)
        finally:  # keep what was paid for, even after Ctrl-C
            if variants := [arrival.variant for arrival in arrivals if arrival.variant]:
                write_whole(out, format_tasks(variants).encode())
    made = tally(arrivals)
    trouble = next((arrival.trouble for arrival in arrivals if arrival.trouble), None)
    if not variants:
        reasons = ", ".join(f"{n} {reason}" for reason, n in made["rejected"].items())
        raise SparringError(f"no variant passed: {trouble or reasons}")
    warnings = [f"An author failed: {trouble}"] if trouble else []
    if count and len(variants) < count:
        warnings.append(f"Only {len(variants)} of {count} variants could be made.")
    if idle := len(setup.splits["tasks"]) - len(seeds):
        warnings.append(f"{idle} tasks have a 'goal' or no known solution, and seeded nothing.")
    seconds = round(time.monotonic() - started, 1)
    return {"file": str(out), "seeds": len(seeds), **made, "seconds": seconds, "warnings": warnings}


def _solutions(
    tasks: Sequence[PreparedTask], setup: Setup, model: Callable[[], LoadedModel]
) -> dict[str, Solution]:
    """Roll out a group for each task, and keep the calls of a success."""
    if not tasks:
        return {}
    seed, train = setup.config.seed, setup.config.train
    size = train.group_size
    requests = [
        RolloutRequest(ready, derive_seed(seed, "solve", ready.task.id, n), train.temperature)
        for ready in tasks
        for n in range(size)
    ]
    episodes = model().backend.within_memory(lambda: model().runner.play(requests))
    found = [solution_among(episodes[n * size : (n + 1) * size]) for n in range(len(tasks))]
    return {ready.task.id: one for ready, one in zip(tasks, found, strict=True) if one}


def _order(
    setup: Setup,
    queue: OrderQueue,
    seeds: Sequence[PreparedTask],
    solutions: dict[str, Solution],
    count: int | None,
    arrivals: list[Arrival],
    observer: Observer,
) -> None:
    """Add to `arrivals` until there are enough variants, or no hope of more."""
    turns = shuffled(seeds, derive_seed(setup.config.seed, "synth"))
    orders = (
        Order(number=n, seed=r.task, solution=solutions.get(r.task.id), must_fit=r.fits)
        for n, r in enumerate(itertools.cycle(turns) if count else turns, 1)
    )
    known, wanted, made, fruitless = known_fingerprints(setup), count or len(seeds), 0, 0
    observer.begin("Writing variants")
    while fruitless < max(len(seeds), _FRUITLESS_ORDERS) and queue.synthesizer.budget.left > 0:
        if not (batch := list(itertools.islice(orders, min(_ORDERS_A_BATCH, wanted - made)))):
            break
        queue.start(batch, frozenset(known))
        for arrival in queue.collect(wait=True):
            arrivals.append(arrival := unless_known(arrival, known))
            known |= fingerprints(arrival.variant) if arrival.variant else set()
            made, fruitless = (made + 1, 0) if arrival.variant else (made, fruitless + 1)
        observer.note(f"{made} variants from {len(arrivals)} orders")
