"""The `search` environment: one tool, over a retriever."""

from collections.abc import Sequence

from sparring.envs.declared import argument_fault
from sparring.envs.env import Env, Inspected, Routed, SharedFactory
from sparring.envs.search.corpus import Document
from sparring.envs.search.index import Bm25Index, DenseIndex, Retriever
from sparring.envs.search.published import bare_title
from sparring.envs.search.questions import read_questions
from sparring.envs.search.remote import RemoteRetriever
from sparring.envs.search.settings import SearchSettings
from sparring.envs.search.words import snippet
from sparring.envs.settings import EnvSettings
from sparring.errors import InputError
from sparring.types import Call, Result, Task, Tool

SEARCH = Tool(
    name="search",
    description="Search the documents. When you know the answer, reply with it alone.",
    parameters={
        "type": "object",
        "properties": {"query": {"type": "string", "maxLength": 2000}},
        "required": ["query"],
    },
)


def search_for(query: str) -> Call:
    return Call(name=SEARCH.name, arguments={"query": query[:2000]})


class SearchFactory(SharedFactory):
    """A factory whose episodes share one retriever."""

    def __init__(self, retriever: Retriever, settings: SearchSettings) -> None:
        self.retriever, self.settings = retriever, settings

    def __call__(self, task: Task) -> Env:
        return _SearchEnv(task, self)

    async def close(self) -> None:
        await self.retriever.close()


def open_search(env: EnvSettings) -> SearchFactory:
    """The retriever that the settings name, over the corpus and the task files' paragraphs."""
    settings = env.search
    if settings.url:
        return SearchFactory(RemoteRetriever(settings.url, env.timeout), settings)
    paragraphs: dict[Document, None] = {}
    for path in env.files.values():
        own = [p for one in read_questions(path, settings).values() for p in one.paragraphs]
        if not own and not settings.corpus:
            cause = "has no paragraphs" if settings.paragraphs else "is read without paragraphs"
            raise InputError(
                f"{path} {cause}, so its answers could not be found. Set 'env.search.corpus' to "
                "documents that hold them, or use a remote retriever."
            )
        paragraphs |= dict.fromkeys(own)
    if settings.retriever == "dense":
        return SearchFactory(DenseIndex(settings.model, settings.corpus, [*paragraphs]), settings)
    return SearchFactory(Bm25Index(settings.corpus, [*paragraphs]), settings)


class _SearchEnv(Env, Routed, Inspected):
    replayable = marks_writes = True

    def __init__(self, task: Task, factory: SearchFactory) -> None:
        super().__init__(task)
        self._retriever, self._settings = factory.retriever, factory.settings

    async def start(self) -> Sequence[Tool]:
        return [SEARCH] if self._settings.searches else []

    async def call(self, call: Call) -> Result:
        return argument_fault(SEARCH, call) or await self._search(call.arguments["query"])

    async def route(self) -> list[Call]:
        """A search by title for each supporting document that no earlier one has found.

        With too few searches for that, it is one for the question itself.
        """
        question = self.task.turns[0].user
        queries: list[str] = []
        found: set[str] = set()
        for name in self.task.evidence or []:
            if name in found:
                continue
            title = self._retriever.title_of(name)
            for query in dict.fromkeys([bare_title(title), title, f"{title} {question}"]):
                if name in (documents := (await self._search(query)).documents):
                    queries.append(query)
                    found.update(documents)
                    break
        most = self._settings.searches
        return list(map(search_for, queries if 0 < len(queries) <= most else [question]))[:most]

    async def _search(self, query: str) -> Result:
        settings, evidence = self._settings, self.task.evidence or []
        hits = await self._retriever.search(query, settings.hits) if query.strip() else []
        lines = [
            f"{hit.title}{hit.title and ': '}"
            + snippet(hit.title, hit.text, query, settings.snippet_words)
            for hit in hits
        ]
        # Evidence may name a document by its title, as it must where ids are a server's own.
        names = tuple(hit.title if hit.title in evidence else hit.id for hit in hits)
        return Result("\n".join(lines) or "Nothing was found.", documents=names)
