"""RODS without an author: steps lean on the tasks that the agent sometimes passes."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sparring.envs.replay import PreparedTask
from sparring.methods.curriculum.pool import Member, Pool, Zone, priority
from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.seeds import derive_seed, shuffled
from sparring.training.batch import Batch, Plan
from sparring.training.method import Method


class BoundarySampling(Method):
    """Half of a step is boundary tasks. The rest are the least visited, so none is given up."""

    options: CurriculumSettings

    def plan(self, plan: Plan) -> Plan:
        return plan if plan.is_lead_in else replace(plan, take=self._take)

    def commit(self, batch: Batch) -> dict[str, Any]:
        pool = self._pool()
        for one in batch.rollouts:
            pool.record(one.task.id, one.sampled.progress, self.options)
        visited = (member for member in pool.members.values() if member.visits)
        self.state = {member.id: member.model_dump(exclude_defaults=True) for member in visited}
        return {"curriculum": {"pool": len(pool.members)} | pool.zones(self.options)}

    def _pool(self) -> Pool:
        names = (ready.task.id for ready in self.setup.splits["tasks"])
        return Pool(members={name: Member(**self.state.get(name, {"id": name})) for name in names})

    def _take(self, plan: Plan, start: int, count: int) -> list[PreparedTask]:
        members, seed = self._pool().members, derive_seed(plan.seed, "boundary", start)
        tasks = shuffled(plan.pool, seed)
        at_edge = self._at_boundary(tasks, members, random.Random(seed))[: count // 2]
        taken = {ready.task.id for ready in at_edge}
        others = [ready for ready in tasks if ready.task.id not in taken]
        chosen = at_edge + sorted(others, key=lambda ready: members[ready.task.id].visits)
        return [chosen[place % len(chosen)] for place in range(count)]

    def _at_boundary(
        self, tasks: Sequence[PreparedTask], members: dict[str, Member], rng: random.Random
    ) -> list[PreparedTask]:
        """In a random order that favours the highest variance, and tasks not yet worn out."""
        keys = {
            name: rng.expovariate(priority(member.mean) or 1e-9) * member.visits
            for name, member in members.items()
            if member.mean is not None and member.zone(self.options) == Zone.BOUNDARY
        }
        return sorted((r for r in tasks if r.task.id in keys), key=lambda r: keys[r.task.id])
