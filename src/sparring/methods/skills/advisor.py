"""A bank in use: it gives tasks their skills in training, evaluation and serving alike."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from sparring.chat.template import ChatTemplate
from sparring.chat.tips import Query
from sparring.embeddings import Embedder
from sparring.methods.skills.bank import Bank
from sparring.methods.skills.files import BANK_FILE, bank_of, format_bank
from sparring.methods.skills.retrieval import Ranker
from sparring.methods.skills.settings import SkillSettings
from sparring.methods.skills.similarity import Similarity
from sparring.methods.skills.skill import Skill
from sparring.training.advisor import Advisor, Score

_CARD = """\
The scores are with the {} skills in `skills.json`. `sparring serve` adds the fitting ones to each \
conversation. Other servers do not, so end the user's first message with them:

```

Tips:
- TITLE. When: WHEN. Do: PRINCIPLE
```"""


class SkillRetriever(Advisor):
    """Gives each task the bank's best kept skills as tips."""

    def __init__(self, settings: SkillSettings, skills: Sequence[Skill]) -> None:
        self.settings, self.bank = settings, Bank(settings, skills)
        self.embedder = cache(partial(Embedder, settings.embedder, "skills.embedder"))
        self.similarity = Similarity(lambda text: self.embedder().query(text))
        self.ranker = Ranker(settings, self.similarity)
        self.has_tips = bool(skills)
        if skills:
            self.facts = {"skills": [one.digest for one in skills], "retrieval": settings.retrieval}
        if kept := self.bank.having("kept"):
            self.card = _CARD.format(len(kept))

    def use_policy(self, template: ChatTemplate, score: Score) -> None:
        self.ranker = replace(self.ranker, template=template, score=score)

    def tips(self, queries: Sequence[Query]) -> list[tuple[str, ...]]:
        found = self.ranker.retrieve(queries, self.bank.having("kept"))
        return [tuple(skill.tip for skill in skills) for skills in found]

    def save(self, folder: Path, *statuses: str) -> None:
        (folder / BANK_FILE).write_text(format_bank(self.bank.having(*statuses)), encoding="utf-8")

    def load(self, folder: Path) -> None:
        self.bank = Bank(self.settings, bank_of(folder))

    def export(self, folder: Path) -> dict[str, Any]:
        self.save(folder, "kept")
        return {"skills": self.settings.retrieval}
