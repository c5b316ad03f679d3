"""The pool's rules: measuring, choosing seeds, injecting and retiring. It runs nothing."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from statistics import fmean, pvariance

from pydantic import BaseModel

from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.seeds import shuffled
from sparring.types import Call, Task

FEWEST_ROLLOUTS = 4  # for a measurement
Solution = list[list[Call]]  # for each turn


class Zone(StrEnum):
    """A task's difficulty, by its rollouts' progress. Only boundary tasks seed variants."""

    HARD = "hard"
    BOUNDARY = "boundary"
    MASTERED = "mastered"


def zone(progress: Sequence[float], settings: CurriculumSettings) -> Zone:
    """Classify a task by its rollouts' progress. Both limits belong to the boundary."""
    if _mean(progress) > settings.mastered_above:
        return Zone.MASTERED
    return Zone.HARD if _is_too_hard(progress, settings.hard_below) else Zone.BOUNDARY


def _is_too_hard(progress: Sequence[float], limit: float) -> bool:
    """Rollouts that all stop at one place teach as little as those that get nowhere."""
    return (_mean(progress) if max(progress) > min(progress) else 0) < limit


def _mean(progress: Sequence[float]) -> float:
    return round(fmean(progress), 9)  # twenty rollouts of 0.85 add up to a little more


def priority(mean: float) -> float:
    """The highest variance of a reward in [0, 1] with this mean, scaled to peak at 1."""
    return 4 * mean * (1 - mean)


class Member(BaseModel):
    """A task of the pool or the queue. An original's `variant` and `seed` are None."""

    id: str
    kind: str = "base"
    variant: Task | None = None
    seed: str | None = None
    solution: Solution | None = None  # where the task has no reference calls of its own
    can_seed: bool = True
    recent: list[float] = []  # the progress of its latest rollouts
    first_mean: float | None = None
    visits: int = 0
    seeded_in: int | None = None  # an epoch

    @property
    def mean(self) -> float | None:
        """Its mean progress, once there are enough rollouts to tell."""
        return _mean(self.recent) if len(self.recent) >= FEWEST_ROLLOUTS else None

    def zone(self, settings: CurriculumSettings) -> Zone | None:
        return None if self.mean is None else zone(self.recent, settings)


class Pool(BaseModel):
    """The tasks in training, and the verified variants that wait to join them."""

    members: dict[str, Member]
    queue: list[Member] = []
    epoch: int = 0

    @property
    def synthetic(self) -> list[Member]:
        return [member for member in self.members.values() if member.variant]

    def record(self, task: str, progress: Iterable[float], settings: CurriculumSettings) -> None:
        """Record the progress of a task's unaided rollouts."""
        member = self.members[task]
        member.recent = [*member.recent, *progress][-settings.window :]
        member.visits += 1
        if member.first_mean is None:
            member.first_mean = member.mean

    def zones(self, settings: CurriculumSettings) -> dict[str, int]:
        counts = Counter(member.zone(settings) for member in self.members.values())
        return {one.value: counts[one] for one in Zone} | {"unmeasured": counts[None]}

    def retire(self, settings: CurriculumSettings) -> dict[str, str]:
        """Remove the variants that teach nothing, and say why, by id."""
        reasons = {}
        for member in self.synthetic if settings.retire else []:
            if member.first_mean is None or member.mean is None:
                continue
            if member.first_mean < settings.retire_below:
                reasons[member.id] = "burn_in"
            elif not settings.retire_below <= member.mean <= settings.retire_above:
                reasons[member.id] = "drift"
            elif _is_too_hard(member.recent, settings.retire_below):
                reasons[member.id] = "stuck"
        for task in reasons:
            del self.members[task]
        return reasons

    def choose_seeds(self, settings: CurriculumSettings, draw: int) -> list[Member]:
        """The best boundary tasks within each kind's quota, which then cool down."""
        rested = [
            member
            for member in self.members.values()
            if member.can_seed
            and (member.seeded_in is None or self.epoch - member.seeded_in > settings.cooldown)
        ]
        if settings.random_seeds:
            ranked = shuffled(rested, draw)
        else:
            ranked = [member for member in rested if member.zone(settings) == Zone.BOUNDARY]
            ranked.sort(key=lambda member: -round(priority(member.mean or 0), 9))
        kinds = len({member.kind for member in self.members.values()})
        quota = settings.seeds_per_kind or math.ceil(settings.seeds / kinds)
        chosen: list[Member] = []
        for member in ranked:
            if len(chosen) < settings.seeds and sum(m.kind == member.kind for m in chosen) < quota:
                member.seeded_in = self.epoch
                chosen.append(member)
        return chosen

    def injection_limit(self, settings: CurriculumSettings) -> int:
        """The most variants that may join at one boundary."""
        return math.floor(round(settings.injection * len(self.members), 9))

    def inject(self, settings: CurriculumSettings) -> tuple[list[str], list[str]]:
        """Admit the oldest of the queue. Returns their ids, and those pruned to make room."""
        measured = [m for m in self.synthetic if m.mean is not None and settings.retire]
        measured.sort(key=lambda member: round(pvariance(member.recent), 9))
        free = settings.capacity - len(self.synthetic)
        count = min(len(self.queue), self.injection_limit(settings), free + len(measured))
        pruned = [member.id for member in measured[: max(0, count - free)]]
        for task in pruned:
            del self.members[task]
        return self.admit(count), pruned

    def admit(self, count: int) -> list[str]:
        """Move the first of the queue into the pool, whatever the limits."""
        admitted, self.queue = self.queue[:count], self.queue[count:]
        self.members |= {member.id: member for member in admitted}
        return [member.id for member in admitted]

    def due(self, settings: CurriculumSettings, draw: int) -> Sequence[str]:
        """The next epoch's tasks. Under `epoch_tasks`, the least visited, with variants first."""
        if settings.epoch_tasks is None:
            return list(self.members)
        members = shuffled(self.members.values(), draw)
        members.sort(key=lambda member: (member.visits, member.variant is None))
        return [member.id for member in members[: settings.epoch_tasks]]
