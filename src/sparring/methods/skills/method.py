"""SAPO in a run. A unit is a few similar tasks, on which one candidate skill is tested."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, cast

from sparring.addresses import secret
from sparring.chat.tips import Query
from sparring.envs.decisions import count_decisions
from sparring.envs.replay import PreparedTask
from sparring.errors import InputError
from sparring.llm import LanguageModel
from sparring.methods.skills.advisor import SkillRetriever
from sparring.methods.skills.leaks import quotes_an_answer
from sparring.methods.skills.panels import skill_panels
from sparring.methods.skills.prompts import Written, context_of, telling_attempts
from sparring.methods.skills.settings import SkillSettings
from sparring.methods.skills.similarity import in_units
from sparring.methods.skills.skill import Skill
from sparring.methods.skills.utility import Evidence, measure
from sparring.methods.skills.writer import Brief, write_skill
from sparring.prepare.language_models import connect
from sparring.prepare.order import take_decisions
from sparring.rollout.episode import RolloutRequest
from sparring.runs.episodes import redacted
from sparring.seeds import derive_seed
from sparring.segments import LossTerm
from sparring.training.advisor import query_of
from sparring.training.batch import Batch, Plan, Play, Requests, Rollouts, in_usual_order
from sparring.training.method import Method
from sparring.types import Group, Origin

_UNITS_SORTED_AT_ONCE = 64


@dataclass(frozen=True)
class Trial:
    """The test of a candidate on one unit. Without a candidate, `fault` says why."""

    queries: Sequence[Query]
    shown: Sequence[Skill]
    candidate: Skill | None = None
    written: Written | None = None  # if the policy wrote it just now
    fault: str | None = None
    warning: str | None = None
    evidence: Evidence = Evidence()  # noqa: RUF009 (frozen)


class SkillTrainer(Method):
    """Gives tasks their skills. The second half of each group also tests a new candidate."""

    options: SkillSettings
    panels = staticmethod(skill_panels)

    def check(self) -> None:
        from sparring.engine.loading import load_tokenizer

        options, train = self.options, self.setup.config.train
        self._unit = 1 if options.frozen else min(options.unit, train.tasks_per_step)
        if not options.frozen and (train.group_size % 2 or train.group_size < 4):
            raise InputError(
                "[skills] halves each group. Set 'train.group_size' to 4, 6, 8 or so on."
            )
        if train.tasks_per_step % self._unit:
            raise InputError("make 'train.tasks_per_step' a multiple of 'skills.unit'.")
        if options.writer and options.writer.api_key_env and not options.frozen:
            secret(options.writer.api_key_env)
        load_tokenizer(options.embedder, "skills.embedder")

    def start(self) -> None:
        model = self.model
        options, self._skills = self.options, cast(SkillRetriever, model.advisor)
        policy, most = model.runner.language_model(), options.max_tokens
        self._writer: LanguageModel = replace(policy, reply_tokens=most, least_room=most + 1)
        if options.writer and not options.frozen:
            self._writer = connect(options.writer, self.setup.loop)

    def plan(self, plan: Plan) -> Plan:
        return replace(plan, take=self._take_units)

    def rollout(self, plan: Plan, play: Play, requests: Requests) -> list[Rollouts]:
        queries = [query_of(first.ready, first.tool_order) for first, *_ in requests]
        usable = self._skills.bank.having("kept", *([] if self.options.frozen else ["candidate"]))
        shown = self._skills.ranker.retrieve(queries, usable)
        requests = [
            [replace(request, unit=n // self._unit) for request in _with(group, shown[n])]
            for n, group in enumerate(requests)
        ]
        units = [slice(n, n + self._unit) for n in range(0, len(requests), self._unit)]
        trials = [Trial(queries[u], [s for skills in shown[u] for s in skills]) for u in units]
        if self._tests_candidates(plan):
            played, trials = self._play_halves(plan, play, requests, trials, units)
        else:
            played = play(requests)
        for trial, unit in zip(trials, units, strict=True):
            played[unit][0].notes["trial"] = trial
        return played

    def losses(self, batch: Batch) -> list[LossTerm]:
        from sparring.methods.skills.losses import skill_terms  # torch takes seconds

        trials = (trial for trial in _trials(batch) if trial.evidence.tasks)
        return skill_terms(
            [(t.written, t.evidence.utility) for t in trials if t.written], self.options
        )

    def commit(self, batch: Batch) -> dict[str, Any]:
        """Store the candidates, and promote and prune when that is due."""
        bank, settings, trials, step = (
            self._skills.bank,
            self.options,
            _trials(batch),
            batch.plan.step,
        )
        if failures := [trial.warning for trial in trials if trial.warning]:
            self.note(f"{len(failures)} units got no candidate skill: {failures[0]}.")
        bank.count_uses(skill for trial in trials for skill in trial.shown)
        tested = [trial for trial in trials if trial.evidence.tasks]
        for trial in tested:
            # If the base half had the same words, the halves say nothing of their worth.
            if trial.candidate and trial.candidate.digest not in (s.digest for s in trial.shown):
                bank.store(trial.candidate, trial.evidence)
        bank.dismiss()
        promoted, pruned = [], []
        if step % settings.promote_every == 0 and not settings.frozen:
            promoted = bank.promote(self._skills.similarity)
            queries = [query for trial in trials for query in trial.queries]
            pruned = bank.prune((lambda k: self._worth(queries, k)) if settings.scoring else None)
        pooled = sum((trial.evidence for trial in tested), Evidence())
        metrics = {
            "tested": len(tested),
            "malformed": sum(trial.fault == "malformed" for trial in trials),
            "quoting": sum(trial.fault == "quoting" for trial in trials),
            "utility": pooled.utility if tested else None,
            "utility_error": pooled.error if tested else None,
            "promoted": len(promoted),
            "pruned": len(pruned),
            "kept": len(bank.having("kept")),
            "waiting": len(bank.having("candidate", "on_trial")),
        }
        return {"skills": metrics}

    def summary(self) -> dict[str, Any]:
        return {"skills": len(self._skills.bank.having("kept"))}

    def _tests_candidates(self, plan: Plan) -> bool:
        """After `patience` steps that found no skill, only every so many steps do."""
        if self.options.frozen or plan.unaided or plan.is_lead_in:
            return False
        if (patience := self.options.patience) is None:
            return True
        written = [skill.step for skill in self._skills.bank.having("kept")]
        first = self.setup.config.lead_in_steps
        # A bank from another run counts that run's steps.
        fruitless = plan.step - max([first, *(one for one in written if one < plan.step)])
        return fruitless <= patience or fruitless % patience == 0

    def _take_units(self, plan: Plan, start: int, count: int) -> list[PreparedTask]:
        """The usual tasks, sorted into units of similar ones. `count` is rounded up."""
        if self._unit == 1 or not self._tests_candidates(plan):
            return in_usual_order(plan, start, count)
        count += -count % self._unit
        # An epoch is filled up to whole units, so that no unit reaches into the next.
        known = count_decisions(plan.pool)
        length, size = known + -known % self._unit, self._unit * _UNITS_SORTED_AT_ONCE
        tasks: list[PreparedTask] = []
        while len(tasks) < count:
            epoch, place = divmod(start + len(tasks), length)
            listed, begin = (
                take_decisions(plan.pool, epoch * known, known, plan.seed),
                place // size * size,
            )
            stretch = [listed[n % known] for n in range(begin, min(begin + size, length))]
            texts = [ready.task.turns[0].user for ready in stretch]
            cosines = self._skills.similarity.between(texts, texts)
            order = in_units([ready.task.id for ready in stretch], cosines, self._unit)
            tasks += [stretch[n] for n in order[place - begin :]]
        return tasks[:count]

    def _play_halves(
        self,
        plan: Plan,
        play: Play,
        requests: Requests,
        trials: Sequence[Trial],
        units: Sequence[slice],
    ) -> tuple[list[Rollouts], list[Trial]]:
        """Play each group's first half, write a candidate for each unit, and play the rest."""
        half = self.setup.config.train.group_size // 2
        played = play([group[:-half] for group in requests])
        texts = {r.task.id: r.task.turns[0].user for r in (*self.setup.splits["tasks"], *plan.pool)}
        writing = zip(trials, units, strict=True)
        trials = self.model.runner.gather(
            [self._with_candidate(trial, played[unit], plan, texts) for trial, unit in writing]
        )
        candidates = [trials[n // self._unit].candidate for n in range(len(requests))]
        pairs = zip(requests, candidates, strict=True)
        seconds = play([_with(group[-half:], [one] if one else []) for group, one in pairs])
        for one, second, candidate in zip(played, seconds, candidates, strict=True):
            if candidate:
                one.prompted = second.sampled.episodes
                one.shares_baseline = self.options.shared_baseline
                for episode in one.prompted:
                    episode.origin = Origin.AUGMENTED
            else:
                one.sampled.episodes += second.sampled.episodes
                one.group.episodes += second.group.episodes
        halves = [(one.sampled.progress, Group(one.prompted).progress) for one in played]
        return played, [
            replace(t, evidence=measure(halves[u])) for t, u in zip(trials, units, strict=True)
        ]

    async def _with_candidate(
        self,
        trial: Trial,
        unit: Sequence[Rollouts],
        plan: Plan,
        texts: Mapping[str, str],
    ) -> Trial:
        if waiting := self._on_trial_for(trial.queries, texts):
            return replace(trial, candidate=waiting)
        base, seed = [one.sampled.episodes for one in unit], unit[0].request.seed
        read = [[redacted(one, self.setup.config.env.redact) for one in group] for group in base]
        tips = list(dict.fromkeys(skill.tip for skill in trial.shown))
        attempts = telling_attempts(read, self.options.rollouts_read)
        query = replace(trial.queries[0], system=read[0][0].task.system)
        brief = Brief(query, attempts, tips, derive_seed(seed, "skill"))
        draft = await write_skill(
            self._writer, brief, 0.0 if self.options.writer else plan.temperature
        )
        tasks = [group[0].task for group in base]
        if draft.words is None:
            return replace(trial, fault="malformed", warning=draft.error)
        if quotes_an_answer(draft.words, tasks):
            return replace(trial, fault="quoting")
        candidate = Skill(
            **dict(draft.words),
            id=draft.words.digest,
            writer="outside" if self.options.writer else "policy",
            step=plan.step,
            written_for=[task.id for task in tasks],
        )
        student = context_of(trial.queries[0], self.setup.template, base[0][0].tips)
        written = Written(draft.segment, student) if draft.segment else None
        return replace(trial, candidate=candidate, written=written)

    def _on_trial_for(self, queries: Sequence[Query], texts: Mapping[str, str]) -> Skill | None:
        """The oldest skill that awaits more units, and was written for tasks like these."""
        for skill in self._skills.bank.having("on_trial"):
            # A variant that has left the pool is stood in for by the task that it came from.
            names = (n if n in texts else re.split("[~#]", n)[0] for n in skill.written_for)
            if own := [texts[name] for name in names if name in texts]:
                cosine = self._skills.similarity.of_sets(own, [query.text for query in queries])
                if cosine >= self.options.similarity:
                    return skill
        return None

    def _worth(self, queries: Sequence[Query], skills: Sequence[Skill]) -> list[float]:
        scores = self._skills.ranker.scores(queries, [[]] * len(queries), [skills] * len(queries))
        return [fmean(column) for column in zip(*scores, strict=True)]


def _with(requests: Sequence[RolloutRequest], skills: Sequence[Skill]) -> list[RolloutRequest]:
    return [request.advised(*(skill.tip for skill in skills)) for request in requests]


def _trials(batch: Batch) -> list[Trial]:
    return [one.notes["trial"] for one in batch.rollouts if "trial" in one.notes]
