"""The curriculum in a run: which tasks a step draws, and what happens between epochs."""

import itertools
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sparring.methods.curriculum.duplicates import fingerprints, known_fingerprints
from sparring.methods.curriculum.journal import Journal
from sparring.methods.curriculum.panels import curriculum_panels
from sparring.methods.curriculum.pool import Member, Pool
from sparring.methods.curriculum.queue import open_queue, require_authors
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
from sparring.methods.curriculum.traces import calls_of
from sparring.prepare.task_set import prepare_tasks
from sparring.runs.files import read_json, write_json
from sparring.seeds import derive_seed, shuffled
from sparring.training.batch import Batch, Plan
from sparring.training.method import Method
from sparring.types import Task

_STATE_FILE = "curriculum.json"
_INJECTIONS_AHEAD = 2  # a longer queue would hold variants of seeds long since mastered


class _State(BaseModel):
    pool: Pool
    due: list[str] = []  # this epoch's tasks
    drawn: int = 0
    orders: int = 0
    pending: list[Order] = []
    lineage: dict[str, str] = {}  # the seed of every variant there has been
    fingerprints: list[str] = []  # of those variants
    author_tokens: int = 0


class Curriculum(Method):
    """Draws each step's tasks from a pool, which gains and loses variants between epochs.

    A boundary changes a copy of the state, which is saved only once its step has been committed.
    """

    options: CurriculumSettings
    panels = staticmethod(curriculum_panels)

    def check(self) -> None:
        require_authors(self.setup, self.options)
        self._stack = ExitStack()
        self._ready = {ready.task.id: ready for ready in self.setup.splits["tasks"]}
        self._existing = known_fingerprints(self.setup)
        members = {name: _member(one.task, fits=one.fits) for name, one in self._ready.items()}
        self._state = self._committed = _State(pool=Pool(members=members))

    def start(self) -> None:
        if self.run:  # a probe pays no author
            self._journal, policy = Journal(self.run), lambda: self.model.runner.sampler
            replies = self._journal.folder / "replies"
            queue = open_queue(self.setup, self.options, replies, policy, self.note)
            self._queue = self._stack.enter_context(queue)

    def plan(self, plan: Plan) -> Plan:
        if plan.is_lead_in or not self.run:
            return plan
        started, self._events = time.monotonic(), dict[str, Any]()
        if self._state.drawn >= len(self._state.due):
            self._state = self._state.model_copy(deep=True)
            self._cross_boundary(plan.step)
        else:
            self._journal.forget(plan.step)
        self._seconds = time.monotonic() - started
        state, epoch = self._state, self._state.pool.epoch
        seed = plan.seed if epoch == 1 else derive_seed(plan.seed, "pool", epoch)
        return replace(plan, pool=[self._ready[t] for t in state.due], drawn=state.drawn, seed=seed)

    def commit(self, batch: Batch) -> dict[str, Any]:
        """Measure each task by its rollouts as first sampled, without any help."""
        if batch.plan.is_lead_in or not self.run:
            return {}
        state, pool = self._state, self._state.pool
        for one in batch.rollouts:
            task = one.task
            pool.record(task.conversation, one.sampled.progress, self.options)
            member = pool.members[task.conversation]
            if is_scripted(task) and needs_solution(task) and member.solution is None:
                member.solution = solution_among(one.sampled.episodes)
                member.can_seed = any(member.solution or [])
        state.drawn += len(batch.rollouts)
        self._committed = state
        sizes = {"pool": len(pool.members), "synthetic": len(pool.synthetic)}
        sizes |= {"queued": len(pool.queue), "pending": len(state.pending)}
        metrics = sizes | pool.zones(self.options) | self._events
        return {"curriculum": metrics, "synthesis_seconds": round(self._seconds, 3)}

    def save(self, folder: Path) -> None:
        write_json(self._state_file(folder), self._committed.model_dump(mode="json"))

    def load(self, folder: Path) -> None:
        if (file := self._state_file(folder)).exists():
            self._state = self._committed = _State.model_validate(read_json(file))
            self._queue.synthesizer.budget.left -= self._state.author_tokens
            self._load_variants()

    def summary(self) -> dict[str, Any]:
        metrics = self.run.metrics() if self.run else []
        rounds = self._journal.until(len(metrics)).values()
        arrivals = [Arrival.model_validate(one) for record in rounds for one in record["arrivals"]]
        totals = {
            "injected": sum(len(record["injected"]) for record in rounds),
            "retired": dict(
                Counter(why for record in rounds for why in record["retired"].values())
            ),
            "seconds": round(sum(line.get("synthesis_seconds", 0) for line in metrics), 1),
        }
        return {"curriculum": tally(arrivals) | totals}

    def close(self) -> None:
        self._stack.close()

    def _state_file(self, checkpoint: Path) -> Path:
        if self.run and self.run.has_private:  # variants hold their seeds' values
            return self._journal.folder / f"{checkpoint.stem}-{_STATE_FILE}"
        return checkpoint / _STATE_FILE

    def _cross_boundary(self, step: int) -> None:
        """Retire, select, synthesise, inject and prune."""
        settings, state, pool = self.options, self._state, self._state.pool
        draw = derive_seed(self.setup.config.seed, "boundary", pool.epoch)
        retired = {} if settings.offline else pool.retire(settings)
        for seed in self._seeds(draw):
            ready = self._ready[seed.id]
            state.orders += 1
            state.pending.append(
                Order(
                    number=state.orders,
                    seed=ready.task,
                    solution=seed.solution,
                    must_fit=ready.fits,
                )
            )
        arrivals = [self._receive(arrival) for arrival in self._arrivals(step)]
        injected, pruned = (
            (pool.admit(len(pool.queue)), []) if settings.offline else pool.inject(settings)
        )
        retired |= dict.fromkeys(pruned, "capacity")
        state.due, state.drawn = list(pool.due(settings, draw)), 0
        pool.epoch += 1
        self._load_variants()
        stored = [arrival.model_dump(mode="json", exclude_none=True) for arrival in arrivals]
        self._journal.write(step, {"arrivals": stored, "injected": injected, "retired": retired})
        made = tally(arrivals)
        self._events = {"accepted": made["accepted"], "rejected": made["rejected"]}
        self._events |= {"injected": len(injected), "retired": dict(Counter(retired.values()))}
        self._warn(arrivals)

    def _seeds(self, draw: int) -> list[Member]:
        """A seed for each new order."""
        settings, state, pool = self.options, self._state, self._state.pool
        if settings.offline:
            able = shuffled((m for m in pool.members.values() if m.can_seed), draw)
            return list(
                itertools.islice(itertools.cycle(able), 0 if pool.epoch else settings.capacity)
            )
        ahead = _INJECTIONS_AHEAD * max(1, pool.injection_limit(settings))
        well_stocked = len(pool.queue) + len(state.pending) >= ahead
        if not pool.epoch or well_stocked or state.author_tokens >= settings.token_budget:
            return []
        return pool.choose_seeds(settings, draw) * settings.variants_per_seed

    def _arrivals(self, step: int) -> list[Arrival]:
        """What has come in. Where this boundary was crossed before, what came in then."""
        state, queue = self._state, self._queue
        wait = self.options.offline or not queue.in_background
        seeds = {order.number: order.seed.id for order in state.pending}
        record = self._journal.read(step)
        before = map(Arrival.model_validate, record["arrivals"] if record else [])
        arrivals = [arrival for arrival in before if seeds.get(arrival.number) == arrival.seed]
        queue.cancel(replayed := [arrival.number for arrival in arrivals])
        if orders := [order for order in state.pending if order.number not in replayed]:
            originals = (member for member in state.pool.members.values() if not member.variant)
            queue.lend({member.id: member.solution for member in originals if member.solution})
            queue.start(orders, self._existing | set(state.fingerprints))
        if wait or record is None:
            arrivals += queue.collect(wait=wait)
        return sorted(arrivals, key=lambda arrival: arrival.number)

    def _receive(self, arrival: Arrival) -> Arrival:
        state = self._state
        arrival = unless_known(arrival, set(state.fingerprints))
        state.pending = [order for order in state.pending if order.number != arrival.number]
        state.author_tokens += arrival.tokens
        if variant := arrival.variant:
            state.lineage[variant.id] = arrival.seed
            state.fingerprints += sorted(fingerprints(variant))
            born = {"variant": variant, "seed": arrival.seed, "solution": arrival.solution}
            state.pool.queue.append(_member(variant).model_copy(update=born | {"can_seed": True}))
        return arrival

    def _load_variants(self) -> None:
        setup, members = self.setup, self._state.pool.members
        self._ready = {name: ready for name, ready in self._ready.items() if name in members}
        new = {
            f"the variant '{name}'": member.variant
            for name, member in members.items()
            if member.variant and name not in self._ready
        }
        for ready in prepare_tasks(setup.episode_runner, new, setup.loop):
            self._ready[ready.task.id] = setup.measured(ready)

    def _warn(self, arrivals: Sequence[Arrival]) -> None:
        if trouble := next((arrival.trouble for arrival in arrivals if arrival.trouble), None):
            self.note(f"An author failed, and training goes on: {trouble}")
        spent = self._state.author_tokens
        if spent >= self.options.token_budget > spent - sum(one.tokens for one in arrivals):
            self.note("The authors have used 'curriculum.token_budget', and write no more.")


def _member(task: Task, *, fits: bool = True) -> Member:
    """A task that overflows the limits seeds nothing, since its variants would overflow too."""
    can_seed = fits and is_scripted(task) and not needs_solution(task) and bool(calls_of(task))
    return Member(id=task.id, kind=task.kind or "base", can_seed=can_seed)
