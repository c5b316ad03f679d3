"""Self-imitation (Oh et al., 2018), with growth: one success teaches many like it."""

from typing import Any

from sparring.envs.replay import PreparedTask
from sparring.growth.grower import Grower
from sparring.growth.seeds import can_grow
from sparring.methods.practice.settings import SelfImitationSettings
from sparring.objectives.sft import PROSE_WEIGHT
from sparring.rollout.logs import log_of, with_log
from sparring.rollout.reference import has_solution
from sparring.seeds import derive_seed, shuffled
from sparring.segments import LossTerm
from sparring.training.batch import Batch
from sparring.training.imitation import imitation_terms
from sparring.training.method import Method
from sparring.types import LogEntry

_MOST_KEPT = 128


class SelfImitation(Method):
    """Keeps the best success of each task without a reference. Its state is those logs, by task."""

    options: SelfImitationSettings

    def check(self) -> None:
        tasks = self.setup.splits["tasks"]
        self._unsolved = {ready.task.id: ready for ready in tasks if not has_solution(ready)}

    def losses(self, batch: Batch) -> list[LossTerm]:
        setup, seed = self.setup, derive_seed(batch.plan.seed, "self-imitation", batch.plan.step)
        new = self._successes(batch)
        logs = {name: self._example(name, log) for name, log in (self.state | new).items()}
        if batch.plan.unaided or not logs:
            return []
        names = list(dict.fromkeys([*shuffled(new, seed), *shuffled(logs, seed)]))
        chosen = [logs[name] for name in names[: self.options.examples]]
        grower = Grower(list(filter(can_grow, logs.values())), setup.config.chat.system)
        examples = self.model.advisor.advise(grower.grow(chosen, seed, relays=False))
        order = batch.rollouts[0].request.tool_order  # so that they share the rollouts' prefix
        return imitation_terms(setup, examples, order, PROSE_WEIGHT)

    def commit(self, batch: Batch) -> dict[str, Any]:
        new = self._successes(batch)
        kept = [(name, log) for name, log in self.state.items() if name not in new]
        self.state = dict([*kept, *new.items()][-_MOST_KEPT:])
        return {"successes_kept": len(self.state)}

    def _successes(self, batch: Batch) -> dict[str, Any]:
        """The shortest of a task's best rollouts has the fewest detours to imitate."""
        found, call_format = {}, self.setup.template.call_format
        for one in (one for one in batch.rollouts if one.task.id in self._unsolved):
            if passed := [e for e in one.stored if e.success and e.reward is not None]:
                best = max(passed, key=lambda e: (e.reward, -len(e.messages)))
                log = log_of(best, call_format)
                found[one.task.id] = [e.model_dump(exclude_defaults=True) for e in log]
        return found

    def _example(self, name: str, log: list[dict[str, Any]]) -> PreparedTask:
        return with_log(self._unsolved[name], list(map(LogEntry.model_validate, log)))
