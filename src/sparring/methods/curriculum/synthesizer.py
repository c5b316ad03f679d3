"""Fills orders for variants: profiles the seed, and runs the pipeline until an attempt passes."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ValidationError

from sparring.data.logs import as_messages, read_conversation
from sparring.envs.replay import PreparedTask
from sparring.growth.grower import Grower
from sparring.methods.curriculum.author import Author, Brief
from sparring.methods.curriculum.builtin.author import BuiltinAuthor
from sparring.methods.curriculum.builtin.library import Library
from sparring.methods.curriculum.duplicates import fingerprints
from sparring.methods.curriculum.executor import Executor
from sparring.methods.curriculum.gaps import without_tool_gaps
from sparring.methods.curriculum.journal import ReplyCache
from sparring.methods.curriculum.json_client import AuthorModel, Budget, JsonClient
from sparring.methods.curriculum.model_author import ModelAuthor, Roles, roles_in
from sparring.methods.curriculum.pipeline import STAGES, Pipeline
from sparring.methods.curriculum.pool import Solution
from sparring.methods.curriculum.profile import profile_of
from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.methods.curriculum.traces import Rejected, Trace, with_field
from sparring.rewards.evidence import actions_in
from sparring.seeds import derive_seed
from sparring.types import Episode, Task


def _without_log(task: Task) -> Task:
    """Drop the log, where variants are played whole with the real tools."""
    return task.model_copy(update={"log": None, "decision": None})


class Order(BaseModel):
    """A request for one variant. It holds its seed, which may leave the pool meanwhile."""

    number: int
    seed: Task
    solution: Solution | None = None
    must_fit: bool = True  # false where the seed itself is beyond an episode's limits


class Arrival(BaseModel):
    """The outcome of an order. Each failed attempt is listed as "stage/reason"."""

    number: int
    seed: str
    variant: Task | None = None
    solution: Solution | None = None
    rejections: list[str] = []
    tokens: int = 0
    trouble: str | None = None  # why an author model gave no reply


@dataclass(frozen=True)
class Sources:
    """The solved training tasks, indexed for the built-in author and for author models."""

    traces: Sequence[Trace]

    @cached_property
    def library(self) -> Library:
        return Library(self.traces)

    @cached_property
    def roles(self) -> Roles:
        return roles_in(self.traces)


@dataclass(frozen=True)
class Synthesizer:
    """Makes variants with the author models, or with the built-in author if there are none."""

    settings: CurriculumSettings
    seed: int
    executor: Executor
    playable: Callable[[PreparedTask], bool]
    authors: Sequence[AuthorModel]
    budget: Budget
    cache: ReplyCache | None
    system: str = ""
    grower: Grower | None = None  # for logs whose tools cannot be run

    async def fill(self, order: Order, name: str, sources: Sources, known: Set[str]) -> Arrival:
        """Try for a variant with the id `name` that repeats nothing `known`."""
        arrival = Arrival(number=order.number, seed=order.seed.id)
        if self.grower and order.seed.log:
            return await self._grow(self.grower, order, name, known)
        try:
            seed = solved(_without_log(order.seed), order.solution)
            trace = await self.executor.trace(without_tool_gaps(seed))
            if not trace.calls:
                raise Rejected("no_calls")
            system = self.system if seed.system is None else seed.system
            brief = Brief(trace, await profile_of(trace, self.executor), system)
        except Rejected as rejection:
            arrival.rejections.append(f"seed/{rejection.reason}")
            return arrival
        playable = self.playable if order.must_fit else lambda _: True
        for brief.attempt in range(self.settings.attempts):
            draw = derive_seed(self.seed, "variant", order.number, brief.attempt)
            client = None
            if self.authors:
                model = self.authors[(order.number + brief.attempt) % len(self.authors)]
                client = JsonClient(model, self.budget, self.cache, draw)
                author: Author = ModelAuthor(brief, sources.traces, sources.roles, client)
            else:
                author = BuiltinAuthor(brief, sources.library, self.executor, draw)
            rng = random.Random(derive_seed(draw, "augment"))
            pipeline = Pipeline(order.seed, brief, author, self.executor, known, playable, rng)
            try:
                task = await pipeline.run(rewrite=self.settings.rewrite)
            except Rejected as rejection:
                arrival.rejections.append(f"{pipeline.stage}/{rejection.reason}")
                if rejection.reason == "no_reply":
                    arrival.trouble = str(rejection)
            else:
                task = task.model_copy(update={"id": name})
                arrival.variant = _by_outcome(task) if order.solution else task
                if needs_solution(arrival.variant):
                    arrival.solution = [turn.calls or [] for turn in task.turns]
            arrival.tokens += client.tokens if client else 0
            if arrival.variant or self.budget.left <= 0:
                break
        return arrival

    async def _grow(self, grower: Grower, order: Order, name: str, known: Set[str]) -> Arrival:
        """A variant of a log, which holds its own results."""
        arrival = Arrival(number=order.number, seed=order.seed.id)
        ready = await self.executor.prepare(order.seed)
        for attempt in range(self.settings.attempts):
            grown = grower.variant(ready, derive_seed(self.seed, "variant", order.number, attempt))
            log = grown.task.log or []
            turns = read_conversation({"messages": as_messages(log)}, name).task.turns
            task = grown.task.model_copy(update={"id": name, "turns": turns})
            if not known.isdisjoint(fingerprints(task)):
                arrival.rejections.append("critique/duplicate")
            elif order.must_fit and not self.playable(await self.executor.prepare(task)):
                arrival.rejections.append("augment/unplayable")
            else:
                return arrival.model_copy(update={"variant": task})
        return arrival


def is_scripted(task: Task) -> bool:
    """Whether every user message is fixed, with no simulated user."""
    return not any(turn.goal for turn in task.turns)


def needs_solution(task: Task) -> bool:
    """Whether a turn lacks reference calls, so that a successful rollout must supply them."""
    return any(turn.calls is None for turn in task.turns)


def solution_among(episodes: Iterable[Episode]) -> Solution | None:
    """The working calls of the successful episode that made the fewest."""
    solutions = [
        [[a.call for a in turn.actions if a.call and not a.result.failed] for turn in episode.turns]
        for episode in episodes
        if episode.success
    ]
    return min(solutions, key=lambda solution: sum(map(len, solution)), default=None)


def solved(task: Task, solution: Solution | None) -> Task:
    """The task with the solution as its reference calls."""
    return task if solution is None else with_field(task, "calls", solution)


def lent_trace(ready: PreparedTask) -> Trace | None:
    """The task's trace for authors to draw on, if every turn has working reference calls."""
    if needs_solution(ready.task) or not is_scripted(ready.task):
        return None
    actions = actions_in(ready.reference or [])
    if any(action.result.fault for action in actions):
        return None  # neither a failure nor its recovery makes sense elsewhere
    results = [action.result.text for action in actions]
    held = ready.reference[0].state if ready.reference else {}
    return Trace(without_tool_gaps(_without_log(ready.task)), ready.tools, results, held)


def unless_known(arrival: Arrival, known: Set[str]) -> Arrival:
    """Reject the arrival if a concurrent order made the same variant."""
    if arrival.variant is None or known.isdisjoint(fingerprints(arrival.variant)):
        return arrival
    rejections = [*arrival.rejections, "augment/duplicate"]
    return arrival.model_copy(update={"variant": None, "solution": None, "rejections": rejections})


def tally(arrivals: Sequence[Arrival]) -> dict[str, Any]:
    """Count the orders' outcomes, and the attempts that passed each stage."""
    rejected = Counter(reason for arrival in arrivals for reason in arrival.rejections)
    accepted = [arrival.variant for arrival in arrivals if arrival.variant]
    lost = Counter(reason.partition("/")[0] for reason in rejected.elements())
    attempts = left = len(accepted) + sum(lost[stage] for stage in STAGES)
    passed = {stage: (left := left - lost[stage]) for stage in STAGES}
    return {
        "orders": len(arrivals),
        "accepted": len(accepted),
        "by_kind": dict(sorted(Counter(task.kind or "base" for task in accepted).items())),
        "attempts": attempts,
        "passed": passed,
        "rejected": dict(rejected.most_common()),
        "author_tokens": sum(arrival.tokens for arrival in arrivals),
    }


def _by_outcome(task: Task) -> Task:
    """Drop a rollout's calls from turns with another check, since other calls may be right too."""
    turns = [
        turn.model_copy(update={"calls": None}) if turn.expect or turn.checks_words else turn
        for turn in task.turns
    ]
    try:
        return Task.model_validate(dict(task) | {"turns": turns})
    except ValidationError:  # a later turn is checked by calls, which need these to replay
        return task


def describe_yield(made: dict[str, Any]) -> list[str]:
    """Lines that say how many attempts in a `tally` passed each stage."""
    passed = ", ".join(f"{stage} {count}" for stage, count in made["passed"].items())
    lines = [f"Of {made['attempts']} attempts, these passed each stage: {passed}."]
    reasons = ", ".join(f"{count} {reason}" for reason, count in made["rejected"].items())
    return lines + ([f"Rejected: {reasons}."] if reasons else [])
