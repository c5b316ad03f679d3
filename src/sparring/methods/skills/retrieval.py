"""Which skills a task is shown: a shortlist by similarity, reranked by the policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

import numpy as np

from sparring.chat.template import ChatTemplate
from sparring.methods.skills.prompts import Query, as_reply
from sparring.methods.skills.settings import SkillSettings
from sparring.methods.skills.similarity import Likeness
from sparring.methods.skills.skill import Skill
from sparring.types import Segment

Logprobs = Callable[[Sequence[Segment]], Sequence[Sequence[float]]]  # of each completion's tokens


@dataclass(frozen=True)
class Retriever:
    """Without `logprobs`, as for a model behind a URL, similarity alone ranks."""

    settings: SkillSettings
    likeness: Likeness
    template: ChatTemplate | None = None
    logprobs: Logprobs | None = None

    def retrieve(self, queries: Sequence[Query], skills: Sequence[Skill]) -> list[list[Skill]]:
        """Each query's skills, the best first."""
        settings = self.settings
        cosines = self.likeness.between([q.text for q in queries], [s.tip for s in skills])
        nearest = np.argsort(-cosines, axis=1, kind="stable")
        shortlists = [[skills[n] for n in row[: settings.shortlist]] for row in nearest]
        too_few_to_choose = min(len(skills), settings.shortlist) <= settings.shown
        if too_few_to_choose or not (settings.scoring and self.logprobs):
            return [shortlist[: settings.shown] for shortlist in shortlists]
        chosen: list[list[Skill]] = [[] for _ in queries]
        for _ in range(settings.shown):
            scores = self.scores(queries, chosen, shortlists)
            for kept, shortlist, row in zip(chosen, shortlists, scores, strict=True):
                kept.append(shortlist.pop(row.index(max(row))))
        return chosen

    def scores(
        self,
        queries: Sequence[Query],
        chosen: Sequence[Sequence[Skill]],
        options: Sequence[Sequence[Skill]],
    ) -> list[list[float]]:
        """Each option's mean token log-probability, given its query and the skills chosen."""
        if not (self.template and self.logprobs):
            raise ValueError("scores need a policy")
        segments = []
        for query, kept, skills in zip(queries, chosen, options, strict=True):
            context = query.context(self.template, [skill.tip for skill in kept])
            segments += [as_reply(self.template, context, skill.written) for skill in skills]
        means = map(fmean, self.logprobs(segments))
        return [list(islice(means, len(skills))) for skills in options]
