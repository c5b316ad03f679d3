"""Questions over documents, as a kind of environment."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from sparring.envs.env import EnvFactory
from sparring.envs.provider import EnvProvider
from sparring.envs.replay import PreparedTask
from sparring.envs.search.corpus import Document, files_in, read_corpus
from sparring.envs.search.env import open_search, search_for
from sparring.envs.search.questions import Question, format_questions, read_questions
from sparring.envs.search.sources import local
from sparring.envs.session import open_session
from sparring.envs.settings import EnvSettings
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError
from sparring.rewards.evidence import coverage
from sparring.types import Task


class SearchProvider(EnvProvider):
    """Task files hold questions, and may bring their own paragraphs."""

    has_routes = checks_answers = True
    cannot_vary = "questions have no calls to vary"
    reference_kind = (
        "a question whose evidence and answer searches can show, within [rollout]'s limits",
        "Raise 'env.search.snippet_words' or those limits",
    )

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        self.most_calls = settings.search.searches

    def open(self, tools: ToolSource | None) -> EnvFactory:
        self.refuse_tools(tools)
        return open_search(self.settings)

    def read_tasks(self, path: Path) -> dict[str, Task]:
        return {at: one.task for at, one in read_questions(path, self.settings.search).items()}

    def stored_tasks(self, path: Path) -> str:
        return format_questions(read_questions(path, self.settings.search).values())

    def check(self, splits: Mapping[str, Sequence[PreparedTask]]) -> None:
        """Questions whose evidence is not among the documents would score zero, silently."""
        for tasks in splits.values():
            routed = [ready for ready in tasks if ready.recall is not None]
            if routed and not any(ready.recall for ready in routed):
                first, wanted = routed[0], routed[0].task.evidence or []
                raise InputError(
                    f"{first.place}: no search finds its evidence '{wanted[0]}', or any other of "
                    "that file. Name documents by id, title or path within the "
                    "folder, and check 'env.search.corpus'."
                )

    def data_paths(self) -> list[Path]:
        paths = [*self.settings.search.corpus, *self.settings.files.values()]
        return super().data_paths() + [path for path in paths if path.is_absolute()]

    def corpus_files(self) -> list[Path]:
        return [file for one in self.settings.search.corpus for file in files_in(local(one))]

    async def baselines(
        self, factory: EnvFactory, tasks: Sequence[PreparedTask]
    ) -> dict[str, float | None]:
        """The evidence recall of one search for the question itself."""
        recalls = []
        for task in (ready.task for ready in tasks if ready.task.evidence):
            async with open_session(factory, task, self.settings.timeout) as session:
                action = await session.act(search_for(task.turns[0].user))
            recalls.append(coverage(task.evidence, [action]) or 0.0)
        return {"question_recall": fmean(recalls) if recalls else None}

    def supported_answers(self) -> list[tuple[Question, list[Document]]]:
        """Each training record that has an answer and evidence, with that evidence's text."""
        search, path = self.settings.search, self.settings.files["tasks"]
        records = read_questions(path, search, asked=False)
        wanted = {name for one in records.values() for name in one.task.evidence or []}
        own = (paragraph for one in records.values() for paragraph in one.paragraphs)
        parts: dict[str, dict[str, Document]] = {}
        for document in itertools.chain(own, *map(read_corpus, search.corpus)):
            for name in wanted.intersection((document.id, document.title)):
                parts.setdefault(name, {})[document.text] = document
        seeds = []
        for place, one in records.items():
            if not (one.task.evidence and one.task.turns[0].answer):
                continue
            if missing := [name for name in one.task.evidence if name not in parts]:
                raise InputError(
                    f"{place}: no document is '{missing[0]}'. Check 'env.search.corpus'."
                )
            titles = {name: next(iter(parts[name].values())).title for name in one.task.evidence}
            seeds.append(
                (one, [Document(n, title, "\n".join(parts[n])) for n, title in titles.items()])
            )
        if not seeds:
            raise InputError(f"no record in {path} has an 'answer' and 'evidence'. Add them.")
        return seeds
