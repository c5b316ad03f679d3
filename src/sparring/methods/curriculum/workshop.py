"""Fills orders for variants: profiles the seed, and runs the pipeline until an attempt passes."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ValidationError

from sparring.envs.replay import ReadyTask
from sparring.methods.curriculum.author import Brief
from sparring.methods.curriculum.bench import Bench
from sparring.methods.curriculum.builtin.author import BuiltinAuthor
from sparring.methods.curriculum.builtin.library import Library
from sparring.methods.curriculum.duplicates import fingerprints
from sparring.methods.curriculum.gaps import without_tool_gaps
from sparring.methods.curriculum.model_author import ModelAuthor, Roles, roles_in
from sparring.methods.curriculum.pipeline import STAGES, Pipeline
from sparring.methods.curriculum.pool import Solution
from sparring.methods.curriculum.profile import profile_of
from sparring.methods.curriculum.scribe import Backbone, Budget, Cache, Scribe
from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.methods.curriculum.traces import Rejected, Trace, failed
from sparring.seeds import derive_seed
from sparring.types import Episode, Task


def _without_log(task: Task) -> Task:
    """Variants are replayed with the real tools, and played whole."""
    return task.model_copy(update={"log": None, "decision": None})


class Order(BaseModel):
    """Asks for one variant. It holds its seed, which may have left the pool by then."""

    number: int
    seed: Annotated[Task, AfterValidator(_without_log)]
    solution: Solution | None = None
    must_fit: bool = True  # false where the seed itself is beyond an episode's limits


class Arrival(BaseModel):
    """What came of an order. Each failed attempt is listed as "stage/reason"."""

    number: int
    seed: str
    variant: Task | None = None
    solution: Solution | None = None
    rejections: list[str] = []
    tokens: int = 0
    trouble: str | None = None  # why a model gave no reply


@dataclass(frozen=True)
class Sources:
    """The solved training tasks, as each kind of author reads them."""

    traces: Sequence[Trace]

    @cached_property
    def library(self) -> Library:
        """For the built-in author."""
        return Library(self.traces)

    @cached_property
    def roles(self) -> Roles:
        """For a model."""
        return roles_in(self.traces)


@dataclass(frozen=True)
class Workshop:
    """Without backbones, the built-in author writes."""

    settings: CurriculumSettings
    seed: int
    bench: Bench
    playable: Callable[[ReadyTask], bool]
    backbones: Sequence[Backbone]
    budget: Budget
    cache: Cache | None

    async def fill(self, order: Order, name: str, sources: Sources, known: Set[str]) -> Arrival:
        """Try for a variant with the id `name` that repeats nothing `known`."""
        arrival = Arrival(number=order.number, seed=order.seed.id)
        try:
            trace = await self.bench.trace(without_tool_gaps(solved(order.seed, order.solution)))
            if not trace.calls:
                raise Rejected("no_calls")
            brief = Brief(trace, await profile_of(trace, self.bench))
        except Rejected as rejection:
            arrival.rejections.append(f"seed/{rejection.reason}")
            return arrival
        playable = self.playable if order.must_fit else lambda _: True
        for brief.attempt in range(self.settings.attempts):
            draw = derive_seed(self.seed, "variant", order.number, brief.attempt)
            scribe = self._scribe(order.number + brief.attempt, draw)
            author = (
                ModelAuthor(brief, sources.traces, sources.roles, scribe)
                if scribe
                else BuiltinAuthor(brief, sources.library, self.bench, draw)
            )
            rng = random.Random(derive_seed(draw, "augment"))
            pipeline = Pipeline(order.seed, brief, author, self.bench, known, playable, rng)
            try:
                task = (await pipeline.run(rewrite=self.settings.rewrite)).model_copy(
                    update={"id": name}
                )
            except Rejected as rejection:
                arrival.rejections.append(f"{pipeline.stage}/{rejection.reason}")
                arrival.trouble = (
                    str(rejection) if rejection.reason == "no_reply" else arrival.trouble
                )
            else:
                arrival.variant = _by_outcome(task) if order.solution else task
                if needs_solution(arrival.variant):
                    arrival.solution = [turn.calls or [] for turn in task.turns]
            arrival.tokens += scribe.tokens if scribe else 0
            if arrival.variant or self.budget.left <= 0:
                break
        return arrival

    def _scribe(self, turn: int, draw: int) -> Scribe | None:
        if not self.backbones:
            return None
        return Scribe(self.backbones[turn % len(self.backbones)], self.budget, self.cache, draw)


def is_scripted(task: Task) -> bool:
    """Whether the task says all that the user says, so that it can be imitated."""
    return not any(turn.goal for turn in task.turns)


def needs_solution(task: Task) -> bool:
    """Whether only a successful rollout can show its calls."""
    return any(turn.calls is None for turn in task.turns)


def solution_among(episodes: Iterable[Episode]) -> Solution | None:
    """The working calls of the success that made the fewest."""
    solutions = [
        [
            [a.call for a in turn.actions if a.call and not failed(a.result)]
            for turn in episode.turns
        ]
        for episode in episodes
        if episode.success
    ]
    return min(solutions, key=lambda solution: sum(map(len, solution)), default=None)


def solved(task: Task, solution: Solution | None) -> Task:
    """The task with calls in every turn."""
    if solution is None:
        return task
    turns = [t.model_copy(update={"calls": c}) for t, c in zip(task.turns, solution, strict=True)]
    return task.model_copy(update={"turns": turns})


def lent_trace(ready: ReadyTask) -> Trace | None:
    """A task as an author borrows from it, if it has reference calls throughout."""
    if needs_solution(ready.task) or not is_scripted(ready.task):
        return None
    if any(action.result.fault for turn in ready.reference or [] for action in turn.actions):
        return None  # neither a failure nor its recovery makes sense elsewhere
    results = [action.result.text for turn in ready.reference or [] for action in turn.actions]
    return Trace(without_tool_gaps(_without_log(ready.task)), ready.tools, results)


def unless_known(arrival: Arrival, known: Set[str]) -> Arrival:
    """The arrival, rejected if an order that was filled beside it came to the same variant."""
    if arrival.variant is None or known.isdisjoint(fingerprints(arrival.variant)):
        return arrival
    rejections = [*arrival.rejections, "augment/duplicate"]
    return arrival.model_copy(update={"variant": None, "solution": None, "rejections": rejections})


def tally(arrivals: Sequence[Arrival]) -> dict[str, Any]:
    """What orders came to, with how many attempts got through each stage."""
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
    """A rollout's calls are one way among several, so they are no check where there is another."""
    turns = [
        turn.model_copy(update={"calls": None}) if turn.expect or turn.checks_words else turn
        for turn in task.turns
    ]
    try:
        return Task.model_validate(dict(task) | {"turns": turns})
    except ValidationError:  # a later turn is checked by calls, which need these to replay
        return task
