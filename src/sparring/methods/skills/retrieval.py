"""Which skills a task is shown: a shortlist by similarity, reranked by the policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

import numpy as np

from sparring.chat.template import ChatTemplate
from sparring.chat.tips import Query
from sparring.methods.skills.prompts import as_reply, context_of
from sparring.methods.skills.settings import SkillSettings
from sparring.methods.skills.similarity import Similarity
from sparring.methods.skills.skill import Skill
from sparring.training.advisor import Score


@dataclass(frozen=True)
class Ranker:
    """Ranks skills for tasks: by similarity, and then by the policy if it has a `score`."""

    settings: SkillSettings
    similarity: Similarity
    template: ChatTemplate | None = None
    score: Score | None = None

    def retrieve(self, queries: Sequence[Query], skills: Sequence[Skill]) -> list[list[Skill]]:
        """Each query's skills, the best first."""
        settings = self.settings
        cosines = self.similarity.between([q.text for q in queries], [s.tip for s in skills])
        nearest = np.argsort(-cosines, axis=1, kind="stable")
        shortlists = [[skills[n] for n in row[: settings.shortlist]] for row in nearest]
        too_few_to_choose = min(len(skills), settings.shortlist) <= settings.shown
        if too_few_to_choose or not (settings.scoring and self.score):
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
        if not (self.template and self.score):
            raise ValueError("scores need a policy")
        segments = []
        for query, kept, skills in zip(queries, chosen, options, strict=True):
            context = context_of(query, self.template, [skill.tip for skill in kept])
            segments += [as_reply(self.template, context, skill.written) for skill in skills]
        means = (fmean(logprobs_T.tolist()) for logprobs_T in self.score(segments))
        return [list(islice(means, len(skills))) for skills in options]
