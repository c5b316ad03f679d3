"""The `search` environment: one tool, over a retriever."""

from collections.abc import Sequence
from dataclasses import replace

from sparring.envs.declared import argument_fault
from sparring.envs.env import Env, Inspected, Routed, SharedFactory
from sparring.envs.search.corpus import Document
from sparring.envs.search.index import Bm25Index, DenseIndex, Retriever
from sparring.envs.search.published import bare_title
from sparring.envs.search.questions import read_questions
from sparring.envs.search.remote import RemoteRetriever
from sparring.envs.search.settings import SearchSettings
from sparring.envs.search.words import mentions, snippet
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
_BRIEFLY = "Reply with the answer only, in one to four words, not a sentence."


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
        self._left = self._settings.searches

    async def start(self) -> Sequence[Tool]:
        return [SEARCH] if self._settings.searches else []

    async def call(self, call: Call) -> Result:
        self._left -= 1
        result = argument_fault(SEARCH, call) or await self._search(call.arguments["query"])
        if not self._settings.remind or len(self.task.turns) > 1:
            return result
        left = f"Searches left: {self._left}" if self._left else "No searches are left"
        reminder = f"{left}.\nQuestion: {self.task.turns[0].user}\n{_BRIEFLY}"
        return replace(result, text=f"{result.text}\n\n{reminder}")

    async def route(self) -> list[Call]:
        """Searches that each find new evidence, or with too few allowed, one for the question."""
        question, missing = self.task.turns[0].user, list(self.task.evidence or [])
        queries: list[str] = []
        seen, most, tried = question, self._settings.searches, set[str]()
        while most > 1 and (hop := await self._next_hop(missing, seen, tried)):
            query, result = hop
            queries.append(query)
            seen += f"\n{result.text}"
            missing = [name for name in missing if name not in result.documents]
        return list(map(search_for, queries if 0 < len(queries) <= most else [question]))[:most]

    async def _next_hop(
        self, missing: list[str], seen: str, tried: set[str]
    ) -> tuple[str, Result] | None:
        """A title that the agent has not yet seen comes last, since it would teach guessing."""
        question = self.task.turns[0].user
        known: list[str] = []
        unseen: list[str] = []
        for title in map(self._retriever.title_of, missing):
            tries = [bare_title(title), title, f"{title} {question}"]
            (known if mentions(seen, tries[0]) else unseen).extend(tries)
        candidates = [*known, question, *unseen] if missing else []
        for query in (query for query in candidates if query not in tried):
            tried.add(query)  # what it missed once, it would miss again
            if set(missing).intersection((result := await self._search(query)).documents):
                return query, result
        return None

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
