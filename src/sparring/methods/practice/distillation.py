"""Distillation on the student's own rollouts: a teacher takes over where the student stands.

Only the teacher's text is used, so it may be any server, with any tokenizer.
"""

import random
from dataclasses import replace
from itertools import takewhile
from typing import Any

from sparring.errors import InputError
from sparring.methods.practice.settings import DistillationSettings
from sparring.objectives.sft import PROSE_WEIGHT
from sparring.prepare.helpers import open_helper, require_helper
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.logs import first_failure, log_of, with_log
from sparring.segments import LossTerm
from sparring.training.batch import Batch, Plan, Play, Requests, Rollouts
from sparring.training.imitation import imitation_terms
from sparring.training.method import Method
from sparring.types import Episode


class Distillation(Method):
    """Imitates the teacher's endings that pass their task's checks."""

    options: DistillationSettings

    def check(self) -> None:
        require_helper(self.options, self.setup.loop)
        if not self.setup.is_replayable:
            raise InputError(
                "[distillation] hands a rollout over by replaying its calls, and this environment "
                "cannot be replayed. Set distillation=false."
            )

    def start(self) -> None:
        self._teacher = open_helper(self.setup, self.options, self.note)

    def rollout(self, plan: Plan, play: Play, requests: Requests) -> list[Rollouts]:
        played = play(requests)
        if plan.unaided or plan.is_lead_in:
            return played
        asked = list(map(self._requests, played))
        endings = self._teacher.play_groups(asked, forgiven=len(played))
        if trouble := next((e.error for group in endings for e in group if e.error), None):
            self.note(f"The teacher failed, and training goes on: {trouble}")
        for one, own, group in zip(played, asked, endings, strict=True):
            for request, ending in zip(own, group, strict=True):
                log, given = log_of(ending, self._teacher.call_format), len(request.script)
                replies = [n for n, entry in enumerate(log) if entry.role == "assistant"]
                for place in replies[:given]:
                    log[place] = log[place].model_copy(update={"weight": 0})
                is_lesson = ending.success and any(entry.is_decision for entry in log)
                one.notes[self.name] = with_log(request.ready, log) if is_lesson else None
        return played

    def losses(self, batch: Batch) -> list[LossTerm]:
        lessons = [lesson for one in batch.rollouts if (lesson := one.notes.get(self.name))]
        order = batch.rollouts[0].request.tool_order
        return imitation_terms(self.setup, lessons, order, PROSE_WEIGHT)

    def commit(self, batch: Batch) -> dict[str, Any]:
        lessons = [one.notes[self.name] for one in batch.rollouts if self.name in one.notes]
        return {"handed_over": len(lessons), "distilled": sum(map(bool, lessons))}

    def _requests(self, rollouts: Rollouts) -> list[RolloutRequest]:
        """A log has its own reference, so only played tasks are handed over."""
        failed = [e for e in rollouts.sampled.episodes if not (e.success or e.error)]
        if not failed or rollouts.task.log:
            return []
        episode, first = failed[0], rollouts.request
        log = log_of(episode, self.setup.template.call_format)
        replies = [entry for entry in log if entry.role == "assistant"]
        # A call that cannot be read cannot be sent to a server either.
        script = list(takewhile(lambda entry: entry.calls or entry.is_decision, replies))
        script = script[: _handover(episode, len(replies), first.seed)]
        temperature = self.options.temperature or 0
        return [replace(first, script=script, temperature=temperature, spare_calls=None, hint=None)]


def _handover(episode: Episode, replies: int, seed: int) -> int:
    """Any point up to the first error. Later ones are mostly past saving."""
    return random.Random(seed).randint(0, first_failure(episode) or max(0, replies - 1))
