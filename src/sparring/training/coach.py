"""Skills in a run: units, matched halves, and what their outcome does to the bank."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from sparring.engine.terms import Term
from sparring.envs.decisions import count_decisions
from sparring.envs.replay import ReadyTask
from sparring.methods.skills.leaks import quotes_an_answer
from sparring.methods.skills.losses import Written, skill_terms
from sparring.methods.skills.prompts import Query, telling_attempts
from sparring.methods.skills.similarity import in_units
from sparring.methods.skills.skill import Skill
from sparring.methods.skills.utility import Evidence, measure
from sparring.methods.skills.writer import Brief, Draft, outsider_writes, policy_writes
from sparring.rollout.player import LocalPlayer
from sparring.rollout.referee import Attempt
from sparring.runs.episodes import redacted
from sparring.seeds import derive_seed
from sparring.training.adviser import Adviser, query_of
from sparring.training.order import Draw, take_decisions
from sparring.training.setup import Setup
from sparring.training.world import connect
from sparring.types import Episode, Group, Origin

_UNITS_SORTED_AT_ONCE = 64
_Attempts = Sequence[Sequence[Attempt]]  # for each task


@dataclass(frozen=True)
class Trial:
    """One unit. Without a candidate, `fault` says why."""

    queries: Sequence[Query]
    shown: Sequence[Skill]
    candidate: Skill | None = None
    written: Written | None = None  # if the policy wrote it just now
    fault: str | None = None
    warning: str | None = None
    evidence: Evidence = Evidence()  # noqa: RUF009 (frozen)


@dataclass(frozen=True)
class Played:
    """Each task's first attempt, base rollouts and augmented ones, and each unit's trial."""

    firsts: list[Attempt]
    base: list[list[Episode]]
    augmented: list[list[Episode]]
    trials: list[Trial]


def play_unsplit(player: LocalPlayer, attempts: _Attempts) -> Played:
    """Whole groups, which test no candidate."""
    firsts = [first for first, *_ in attempts]
    return Played(firsts, player.play_groups(attempts), [[] for _ in firsts], [])


class Coach:
    """Playing changes nothing, since it may be done again. Only `record` changes the bank."""

    def __init__(self, setup: Setup, player: LocalPlayer, adviser: Adviser) -> None:
        self._setup, self._player, self._adviser = setup, player, adviser
        self._settings = settings = adviser.settings
        self.unit = 1 if settings.frozen else min(settings.unit, setup.config.train.tasks_per_step)
        writer = None if settings.frozen else settings.writer
        self._outsider = writer and connect(writer, setup.loop)

    def rests(self, step: int) -> bool:
        """Whether the step is spared a test, because those before it have found nothing."""
        if (patience := self._settings.patience) is None:
            return False
        written = [skill.step for skill in self._adviser.bank.having("kept")]
        first = self._setup.config.expert_steps
        # A bank from another run counts that run's steps.
        drought = step - max([first, *(one for one in written if one < step)])
        return drought > patience and drought % patience != 0

    def take(self, source: Draw, start: int, count: int) -> list[ReadyTask]:
        """The usual tasks, sorted into units a stretch at a time. `count` is rounded up."""
        count += -count % self.unit
        if self.unit == 1:
            return take_decisions(source.tasks, start, count, source.seed)
        # An epoch is filled up to whole units, so that no unit reaches into the next.
        known = count_decisions(source.tasks)
        length, size = known + -known % self.unit, self.unit * _UNITS_SORTED_AT_ONCE
        tasks: list[ReadyTask] = []
        while len(tasks) < count:
            epoch, place = divmod(start + len(tasks), length)
            listed, begin = (
                take_decisions(source.tasks, epoch * known, known, source.seed),
                place // size * size,
            )
            stretch = [listed[n % known] for n in range(begin, min(begin + size, length))]
            texts = [ready.task.turns[0].user for ready in stretch]
            cosines = self._adviser.likeness.between(texts, texts)
            order = in_units([ready.task.id for ready in stretch], cosines, self.unit)
            tasks += [stretch[n] for n in order[place - begin :]]
        return tasks[:count]

    def play(self, attempts: _Attempts, source: Draw, step: int, *, writing: bool) -> Played:
        """Play every attempt, with its task's skills. Each second half tests a candidate too."""
        queries = [query_of(first.ready, first.tool_order) for first, *_ in attempts]
        usable = self._adviser.bank.having(
            "kept", *([] if self._settings.frozen else ["candidate"])
        )
        shown = self._adviser.retriever.retrieve(queries, usable)
        attempts = [
            [replace(attempt, unit=n // self.unit) for attempt in _with(group, shown[n])]
            for n, group in enumerate(attempts)
        ]
        units = self._units(attempts)
        trials = [Trial(queries[u], [s for skills in shown[u] for s in skills]) for u in units]
        if self._settings.frozen or not writing:
            return replace(play_unsplit(self._player, attempts), trials=trials)
        return self._play_halves(attempts, trials, source, step)

    def _units(self, attempts: _Attempts) -> list[slice]:
        return [slice(n, n + self.unit) for n in range(0, len(attempts), self.unit)]

    def _play_halves(
        self, attempts: _Attempts, trials: Sequence[Trial], source: Draw, step: int
    ) -> Played:
        firsts, units = [first for first, *_ in attempts], self._units(attempts)
        half = self._setup.config.train.group_size // 2
        base = self._player.play_groups([group[:-half] for group in attempts])
        known = (*self._setup.splits["tasks"], *source.tasks)
        texts = {ready.task.id: ready.task.turns[0].user for ready in known}
        trials = self._player.gather(
            [
                self._with_candidate(trial, base[unit], firsts[unit][0].seed, step, texts)
                for trial, unit in zip(trials, units, strict=True)
            ]
        )
        candidates = [trials[n // self.unit].candidate for n in range(len(attempts))]
        seconds = [
            _with(group[-half:], [candidate] if candidate else [])
            for group, candidate in zip(attempts, candidates, strict=True)
        ]
        augmented = self._player.play_groups(seconds)
        for first, second, candidate in zip(base, augmented, candidates, strict=True):
            for episode in second:
                episode.origin = Origin.AUGMENTED if candidate else Origin.BASE
            if not candidate:
                first += second
                second.clear()
        pairs = zip(base, augmented, strict=True)
        halves = [(Group(first).progress, Group(second).progress) for first, second in pairs]
        trials = [
            replace(t, evidence=measure(halves[u])) for t, u in zip(trials, units, strict=True)
        ]
        return Played(firsts, base, augmented, trials)

    def terms(self, trials: Sequence[Trial]) -> list[Term]:
        """The losses of the candidates that the policy wrote."""
        tested = [(t.written, t.evidence.utility) for t in trials if t.written and t.evidence.tasks]
        return skill_terms(tested, self._settings)

    def record(self, trials: Sequence[Trial], step: int) -> dict[str, Any]:
        """Store the candidates, promote and prune when due, and return the step's figures."""
        bank, settings = self._adviser.bank, self._settings
        bank.count_uses(skill for trial in trials for skill in trial.shown)
        tested = [trial for trial in trials if trial.evidence.tasks]
        for trial in tested:
            # If the base half had the same words, the halves say nothing of their worth.
            if trial.candidate and trial.candidate.digest not in (s.digest for s in trial.shown):
                bank.store(trial.candidate, trial.evidence)
        bank.dismiss()
        promoted, pruned = [], []
        if step % settings.promote_every == 0 and not settings.frozen:
            promoted = bank.promote(self._adviser.likeness)
            queries = [query for trial in trials for query in trial.queries]
            pruned = bank.prune((lambda k: self._worth(queries, k)) if settings.scoring else None)
        pooled = sum((trial.evidence for trial in tested), Evidence())
        figures = {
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
        return {"skills": figures}

    async def _with_candidate(
        self,
        trial: Trial,
        base: Sequence[Sequence[Episode]],
        seed: int,
        step: int,
        texts: Mapping[str, str],
    ) -> Trial:
        if waiting := self._on_trial_for(trial.queries, texts):
            return replace(trial, candidate=waiting)
        read = [[redacted(one, self._setup.config.env.redact) for one in group] for group in base]
        tips = list(dict.fromkeys(skill.tip for skill in trial.shown))
        attempts = telling_attempts(read, self._settings.rollouts_read)
        query = replace(trial.queries[0], system=read[0][0].task.system)
        draft = await self._draft(Brief(query, attempts, tips, derive_seed(seed, "skill")))
        tasks = [group[0].task for group in base]
        if draft.words is None:
            return replace(trial, fault="malformed", warning=draft.error)
        if quotes_an_answer(draft.words, tasks):
            return replace(trial, fault="quoting")
        candidate = Skill(
            **dict(draft.words),
            id=draft.words.digest,
            writer="outside" if self._outsider else "policy",
            step=step,
            written_for=[task.id for task in tasks],
        )
        student = trial.queries[0].context(self._player.template, base[0][0].tips)
        written = Written(draft.segment, student) if draft.segment else None
        return replace(trial, candidate=candidate, written=written)

    async def _draft(self, brief: Brief) -> Draft:
        if not brief.attempts:
            return Draft(None)
        if self._outsider:
            return await outsider_writes(self._outsider, brief)
        temperature = self._setup.config.train.temperature
        return await policy_writes(self._player, brief, self._settings.max_tokens, temperature)

    def _on_trial_for(self, queries: Sequence[Query], texts: Mapping[str, str]) -> Skill | None:
        """The oldest skill that awaits more units, and was written for tasks like these."""
        for skill in self._adviser.bank.having("on_trial"):
            # A variant that has left the pool is stood in for by the task that it came from.
            names = (n if n in texts else re.split("[~#]", n)[0] for n in skill.written_for)
            if own := [texts[name] for name in names if name in texts]:
                cosine = self._adviser.likeness.of_sets(own, [query.text for query in queries])
                if cosine >= self._settings.similarity:
                    return skill
        return None

    def _worth(self, queries: Sequence[Query], skills: Sequence[Skill]) -> list[float]:
        scores = self._adviser.retriever.scores(
            queries, [[]] * len(queries), [skills] * len(queries)
        )
        return [fmean(column) for column in zip(*scores, strict=True)]


def _with(attempts: Sequence[Attempt], skills: Sequence[Skill]) -> list[Attempt]:
    return [attempt.advised(*(skill.tip for skill in skills)) for attempt in attempts]
