"""A bank in use: gives tasks their skills, in training, evaluation and serving alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from sparring.chat.template import ChatTemplate
from sparring.envs.replay import ReadyTask
from sparring.envs.search.index import Embedder
from sparring.methods.skills.bank import Bank
from sparring.methods.skills.files import BANK_FILE, bank_of, format_bank
from sparring.methods.skills.prompts import Query
from sparring.methods.skills.retrieval import Retriever
from sparring.methods.skills.settings import SkillSettings
from sparring.methods.skills.similarity import Likeness
from sparring.methods.skills.skill import Skill
from sparring.seeds import shuffled
from sparring.training.world import load_embedder
from sparring.types import Segment, listed_tools

if TYPE_CHECKING:
    from torch import Tensor

Score = Callable[[Sequence[Segment]], Sequence["Tensor"]]


class Adviser:
    """Without a `policy` to score them, skills are ranked by similarity alone."""

    def __init__(
        self,
        settings: SkillSettings,
        skills: Sequence[Skill],
        policy: tuple[ChatTemplate, Score] | None = None,
    ) -> None:
        self.settings, self.bank = settings, Bank(settings, skills)
        embedder = cache(partial(load_embedder, settings.embedder))  # an empty bank needs none
        embed: Embedder = lambda texts: embedder()(texts)  # noqa: E731
        self.likeness = Likeness(embed)
        scoring = (policy[0], partial(_as_numbers, policy[1])) if policy else (None, None)
        self.retriever = Retriever(settings, self.likeness, *scoring)

    def tips(self, queries: Sequence[Query]) -> list[tuple[str, ...]]:
        """Each query's tips, from the long-term bank. Nothing in the bank changes."""
        found = self.retriever.retrieve(queries, self.bank.having("kept"))
        return [tuple(skill.tip for skill in skills) for skills in found]

    def advise(self, tasks: Sequence[ReadyTask]) -> list[ReadyTask]:
        """The tasks with those tips."""
        tips = self.tips([query_of(ready) for ready in tasks])
        return [replace(ready, tips=own) for ready, own in zip(tasks, tips, strict=True)]

    def save(self, folder: Path) -> None:
        """Put the bank beside a model's weights."""
        (folder / BANK_FILE).write_text(format_bank(self.bank.having()), encoding="utf-8")

    def load(self, folder: Path) -> None:
        """Go back to the bank in a checkpoint. One from before there were skills has none."""
        self.bank = Bank(self.settings, bank_of(folder))


def query_of(ready: ReadyTask, tool_order: int | None = None) -> Query:
    """A task's first words, under the system prompt and tools of its first turn."""
    tools = shuffled(ready.tools, tool_order)
    return Query(ready.task.turns[0].user, ready.task.system, listed_tools(tools, ready.task, 0))


def _as_numbers(score: Score, segments: Sequence[Segment]) -> list[list[float]]:
    return [logprobs_T.tolist() for logprobs_T in score(segments)]
