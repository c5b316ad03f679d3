"""The curriculum's pipeline outside a run: variants of the training tasks, as a task file."""

import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparring.engine.allocator import reused_memory
from sparring.envs.replay import ReadyTask
from sparring.envs.tasks import format_tasks
from sparring.errors import InputError, SparringError
from sparring.methods.curriculum.duplicates import fingerprints
from sparring.methods.curriculum.pool import Solution
from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.methods.curriculum.workshop import (
    Arrival,
    Order,
    is_scripted,
    needs_solution,
    solution_among,
    tally,
    unless_known,
)
from sparring.rollout.referee import Attempt
from sparring.runs.files import write_whole
from sparring.seeds import derive_seed, shuffled
from sparring.training.observer import Observer
from sparring.training.setup import Setup
from sparring.training.supply import Supply, open_supply

if TYPE_CHECKING:
    from sparring.training.agent import LoadedAgent

_ORDERS_A_BATCH = 32
_FRUITLESS_ORDERS = 8  # in a row, and at least one for each seed, before `count` is given up


def require_new_file(out: Path) -> None:
    """Refuse a place where nothing can be written, or something would be lost."""
    if out.exists():
        raise InputError(f"{out} exists already. Delete it, or choose another --out.")
    if out.suffix.lower() != ".jsonl" or not out.absolute().parent.is_dir():
        raise InputError(f"--out {out}: name a .jsonl file in a folder that exists.")


def synthesise(
    setup: Setup, weights: str, out: Path, count: int | None, observer: Observer
) -> dict[str, Any]:
    """Write `count` variants, or else try for one of each training task."""
    started, settings = time.monotonic(), setup.config.curriculum or CurriculumSettings()
    with ExitStack() as stack:

        @cache
        def agent() -> "LoadedAgent":
            from sparring.training.agent import LoadedAgent

            stack.enter_context(reused_memory())
            return LoadedAgent(setup, weights, observer)

        tasks = [ready for ready in setup.splits["tasks"] if is_scripted(ready.task)]
        solutions = _solutions([r for r in tasks if needs_solution(r.task)], setup, agent)
        seeds = [r for r in tasks if not needs_solution(r.task) or r.task.id in solutions]
        if not seeds:
            raise InputError(
                "no task has 'calls' to imitate, and the model solved none. Give some tasks their "
                "calls, or name a trained run."
            )
        replies = out.with_name(f"{out.name}.replies")
        supply = stack.enter_context(
            open_supply(setup, settings, replies, lambda: agent().engine.sampler, observer.note)
        )
        supply.lend(solutions)
        arrivals: list[Arrival] = []
        try:
            _order(setup, supply, seeds, solutions, count, arrivals, observer)
        finally:  # what a model has written is too dear to lose to Ctrl-C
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
    return (
        {"file": str(out), "seeds": len(seeds)} | made | {"seconds": seconds, "warnings": warnings}
    )


def _solutions(
    tasks: Sequence[ReadyTask], setup: Setup, agent: Callable[[], "LoadedAgent"]
) -> dict[str, Solution]:
    """The calls of a successful rollout, for each task that gets one in a group."""
    if not tasks:
        return {}
    seed, size = setup.config.seed, setup.config.train.group_size
    attempts = [
        Attempt(ready, derive_seed(seed, "solve", ready.task.id, n), setup.config.train.temperature)
        for ready in tasks
        for n in range(size)
    ]
    episodes = agent().engine.within_memory(lambda: agent().player.play(attempts))
    found = [solution_among(episodes[n * size : (n + 1) * size]) for n in range(len(tasks))]
    return {ready.task.id: one for ready, one in zip(tasks, found, strict=True) if one}


def _order(
    setup: Setup,
    supply: Supply,
    seeds: Sequence[ReadyTask],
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
    known, wanted, made, fruitless = setup.fingerprints(), count or len(seeds), 0, 0
    observer.begin("Writing variants")
    while fruitless < max(len(seeds), _FRUITLESS_ORDERS) and supply.workshop.budget.left > 0:
        if not (batch := list(itertools.islice(orders, min(_ORDERS_A_BATCH, wanted - made)))):
            break
        supply.start(batch, frozenset(known))
        for arrival in supply.collect(wait=True):
            arrivals.append(arrival := unless_known(arrival, known))
            known |= fingerprints(arrival.variant) if arrival.variant else set()
            made, fruitless = (made + 1, 0) if arrival.variant else (made, fruitless + 1)
        observer.note(f"{made} variants from {len(arrivals)} orders")
