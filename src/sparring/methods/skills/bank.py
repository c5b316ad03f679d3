"""The temporary and the long-term bank, as one list in order of age."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from sparring.methods.skills.settings import SkillSettings
from sparring.methods.skills.similarity import Similarity
from sparring.methods.skills.skill import Skill
from sparring.methods.skills.utility import Evidence


class Bank:
    """A skill is on trial until it has had its units, then a candidate, then kept or dropped."""

    def __init__(self, settings: SkillSettings, skills: Iterable[Skill] = ()) -> None:
        self._settings = settings
        self._skills = {skill.id: skill for skill in skills}

    def having(self, *statuses: str) -> list[Skill]:
        """The skills of some statuses, or all, the oldest first."""
        return [one for one in self._skills.values() if one.status in statuses or not statuses]

    def count_uses(self, shown: Iterable[Skill]) -> None:
        """Note that each was shown to a training task."""
        for name, count in Counter(skill.id for skill in shown).items():
            self._change(name, uses=self._skills[name].uses + count)

    def store(self, written: Skill, evidence: Evidence) -> None:
        """Add a unit's evidence to a candidate, or to an earlier skill with the same words."""
        settings = self._settings
        skill = next((one for one in self.having() if one.digest == written.digest), written)
        while skill.id in self._skills and self._skills[skill.id].digest != skill.digest:
            skill = skill.model_copy(update={"id": f"{skill.id}+"})  # its owner was edited
        is_kept = skill.id in self._skills and skill.status == "kept"
        self._skills[skill.id] = skill = skill.tested(evidence)
        if is_kept:
            return
        unproven = settings.validation and skill.units < settings.trials
        self._change(skill.id, status="on_trial" if unproven else "candidate")

    def dismiss(self) -> None:
        """End the trials that promise nothing, once all of a step's evidence is in."""
        self._drop([skill for skill in self.having("on_trial") if not skill.evidence.passes(0)])
        self._drop(self.having("on_trial")[: -self._settings.capacity])

    def promote(self, similarity: Similarity) -> list[Skill]:
        """Keep the candidates that pass, and drop the others. Returns those that were kept."""
        settings, candidates = self._settings, self.having("candidate")
        ranked = sorted(candidates, key=lambda skill: -skill.utility)
        best = ranked[: math.ceil(round(settings.promoted_share * len(ranked), 9))]
        promoted = []
        for skill in best if settings.validation else candidates:
            if not settings.validation or self._passes(skill, similarity):
                promoted.append(self._change(skill.id, status="kept"))
        self._drop(self.having("candidate"))
        return promoted

    def prune(self, worth: Callable[[Sequence[Skill]], Sequence[float]] | None) -> list[Skill]:
        """Drop the kept skills of least worth, or else the oldest, beyond the capacity."""
        kept = self.having("kept")
        if (excess := len(kept) - self._settings.capacity) <= 0:
            return []
        values = worth(kept) if worth else range(len(kept))
        pruned = [kept[n] for n in sorted(range(len(kept)), key=values.__getitem__)[:excess]]
        self._drop(pruned)
        return pruned

    def _passes(self, skill: Skill, similarity: Similarity) -> bool:
        cosines = similarity.between([skill.tip], [kept.tip for kept in self.having("kept")])
        is_new = bool((cosines < self._settings.similarity).all())
        return is_new and skill.evidence.passes(self._settings.margin)

    def _change(self, name: str, **fields: object) -> Skill:
        self._skills[name] = self._skills[name].model_copy(update=fields)
        return self._skills[name]

    def _drop(self, skills: Iterable[Skill]) -> None:
        for skill in skills:
            del self._skills[skill.id]
