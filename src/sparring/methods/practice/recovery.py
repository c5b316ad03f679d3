"""Training on the agent's own failed calls and their errors, after Fission-GRPO."""

from dataclasses import replace
from typing import Any

from sparring.errors import InputError
from sparring.methods.practice.settings import RecoverySettings
from sparring.objectives.grpo import grpo_terms
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.logs import first_failure
from sparring.seeds import derive_seed
from sparring.segments import LossTerm
from sparring.training.batch import Batch, Plan, Play, Requests, Rollouts
from sparring.training.method import Method
from sparring.types import Group


class Recovery(Method):
    """Samples endings that all begin at one error, so that they differ only in how they meet it."""

    options: RecoverySettings

    def check(self) -> None:
        if not self.setup.is_replayable:
            raise InputError(
                "[recovery] returns to an error by replaying the calls before it, and this "
                "environment cannot be replayed. Set recovery=false."
            )

    def rollout(self, plan: Plan, play: Play, requests: Requests) -> list[Rollouts]:
        played = play(requests)
        if plan.unaided or plan.is_lead_in:
            return played
        again = list(map(self._requests, played))
        endings = self.model.runner.play_groups(again, forgiven=self.options.count)
        for one, asked, group in zip(played, again, endings, strict=True):
            # The failed call itself must gain nothing from a good recovery.
            failed = {segment.context for request in asked for segment in request.prefix or []}
            cut = [
                replace(e, segments=[s for s in e.segments if s.context not in failed])
                for e in group
            ]
            one.notes[self.name] = Group(cut)
            one.extras += group
        return played

    def losses(self, batch: Batch) -> list[LossTerm]:
        settings = batch.plan.grpo.model_copy(update={"beta": 0.0})
        return grpo_terms(self._groups(batch), settings, batch.plan.temperature)

    def commit(self, batch: Batch) -> dict[str, Any]:
        endings = [episode for group in self._groups(batch) for episode in group.episodes]
        return {"recoveries": len(endings), "recovered": sum(e.success for e in endings)}

    def _groups(self, batch: Batch) -> list[Group]:
        return [one.notes[self.name] for one in batch.rollouts if self.name in one.notes]

    def _requests(self, rollouts: Rollouts) -> list[RolloutRequest]:
        episodes, first = rollouts.sampled.episodes, rollouts.request
        failed = [(e, at) for e in episodes if not e.error and (at := first_failure(e))]
        # A log knows no result of a wrong call, and so has no real error to show.
        if not failed or rollouts.task.log or any(episode.success for episode in episodes):
            return []
        episode, replies = max(failed, key=lambda pair: pair[0].reward or 0.0)
        first = replace(first, prefix=episode.segments[:replies], spare_calls=None)
        seeds = (derive_seed(first.seed, "recovery", n) for n in range(self.options.count))
        return [replace(first, seed=seed) for seed in seeds]
