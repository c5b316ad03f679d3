"""The step on a cluster, where the sampler may differ from the learner or run ahead of it."""

import inspect
from collections import deque
from collections.abc import Callable
from typing import Any

from sparring.cluster.overlap import Overlap
from sparring.cluster.plan import Cluster
from sparring.objectives.grpo import sampler_gap
from sparring.segments import LossTerm
from sparring.training.batch import Batch, Plan
from sparring.training.step import GRPOStep
from sparring.types import Metrics

_WIDE_GAP = 0.5  # rounding and a few stale updates are some hundredths


class ClusterStep(GRPOStep):
    """With `cluster.staleness`, `run` returns while that many updates are still under way."""

    def __init__(self, cluster: Cluster, note: Callable[[str], None], *parts: Any) -> None:
        super().__init__(*parts)
        from ray import cloudpickle

        for module in filter(None, (inspect.getmodule(type(method)) for method in self.methods)):
            if not module.__name__.startswith("sparring."):  # a learner may not have its file
                cloudpickle.register_pickle_by_value(module)
        settings = cluster.settings
        self.importance_cap = settings.importance_cap if settings.is_off_policy else None
        self._settings, self._note, self._overlap = settings, note, Overlap(cluster.engine)
        self._unlogged: deque[tuple[Batch, list[Metrics]]] = deque()

    def run(self, number: int) -> None:
        if not self._settings.staleness:
            super().run(number)
            return
        batch = self.sample(self.plan(number))
        added = self.method_losses(batch)  # now, before `commit` changes what they read

        def learn() -> Metrics:
            grpo = self.grpo_losses(batch)
            return self.update(batch.plan, grpo, added, self.model.backend.backward(grpo + added))

        with self.interrupts.deferred():
            behind = {"staleness": len(self._overlap)}
            self._overlap.start(learn)
            self._unlogged.append((batch, [behind, *self.commit(batch)]))
        self.catch_up(leaving=self._settings.staleness)

    def update(
        self, plan: Plan, grpo: list[LossTerm], added: list[LossTerm], loss: float
    ) -> Metrics:
        metrics = super().update(plan, grpo, added, loss)
        metrics |= sampler_gap(grpo, self._settings.importance_cap)
        if (gap := metrics.get("sampler_gap", 0)) > _WIDE_GAP:
            self._note(
                f"The sampler's log-probabilities are {gap:.2f} from the learner's. Check that "
                "vLLM serves the run's model, or lower 'cluster.staleness'."
            )
        return metrics

    def catch_up(self, leaving: int = 0) -> None:
        while len(self._overlap) > leaving:
            self._overlap.wait()
            with self.interrupts.deferred():
                batch, committed = self._unlogged.popleft()
                self.log(batch, [self._overlap.finish(), *committed])

    def close(self) -> None:
        self._overlap.close()
