"""Local retrievers. Each index is built once, kept in the user's cache and memory-mapped."""

import hashlib
import json
import mmap
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sparring.embeddings import Embedder
from sparring.envs.cache import cache_path
from sparring.envs.search.bm25 import import_bm25s
from sparring.envs.search.corpus import Document, files_in, passages, read_corpus
from sparring.envs.search.published import bare_title
from sparring.envs.search.sources import stamp
from sparring.envs.search.words import keywords, terms
from sparring.errors import InputError, SparringError

_VERSION = 3  # of an index's files and of how text becomes terms
_TITLE_WEIGHT = 2


class Retriever(ABC):
    @abstractmethod
    async def search(self, query: str, hits: int) -> list[Document]:
        """The best passages, the best first."""

    def title_of(self, name: str) -> str:
        """Words to search for a document by, given its id or title."""
        return name

    async def close(self) -> None:  # noqa: B027 (optional for subclasses)
        """Release any connections."""


class LocalIndex(Retriever):
    """An index of passages on disk. Subclasses score them."""

    def __init__(
        self, method: str, corpora: Sequence[Path], paragraphs: Sequence[Document]
    ) -> None:
        stamps = [stamp(file) for source in corpora for file in files_in(source)]
        key = json.dumps([_VERSION, method, list(map(str, corpora)), stamps, paragraphs]).encode()
        self.folder = cache_path("search", hashlib.sha256(key).hexdigest()[:16])
        if not self.folder.exists():
            self._create(chain(*map(read_corpus, corpora), *map(passages, paragraphs)))
        self._ends = np.load(self.folder / "ends.npy", mmap_mode="r")
        with (self.folder / "documents.jsonl").open("rb") as file:
            self._lines = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    async def search(self, query: str, hits: int) -> list[Document]:
        scores = self._scores(query)
        least = np.partition(scores, -hits)[-hits] if hits < len(scores) else 0.0
        rows = np.flatnonzero(scores >= least if least > 0 else scores > 0)
        best = rows[np.argsort(-scores[rows], kind="stable")[:hits]]  # ties go to the earlier
        lines = (self._lines[self._ends[row] : self._ends[row + 1]] for row in best)
        return [Document(*json.loads(line)) for line in lines]

    def title_of(self, name: str) -> str:
        return self._titles.get(name, name)

    @abstractmethod
    def _build(self, documents: Sequence[Document], folder: Path) -> None:
        """Write what `_scores` needs."""

    @abstractmethod
    def _scores(self, query: str) -> NDArray[np.float32]:
        """A score for each passage. Only those above zero are hits."""

    @cached_property
    def _titles(self) -> dict[str, str]:
        titles: dict[str, str] = json.loads((self.folder / "titles.json").read_bytes())
        return titles

    def _create(self, found: Iterable[Document]) -> None:
        documents = [one for one in dict.fromkeys(found) if terms(one.title) or terms(one.text)]
        if not documents:
            raise InputError("there is no text to search. Check 'env.search.corpus'.")
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=self.folder.parent))
        try:
            lines = [json.dumps(one).encode() + b"\n" for one in documents]
            (partial / "documents.jsonl").write_bytes(b"".join(lines))
            np.save(partial / "ends.npy", np.cumsum([0, *map(len, lines)]))
            # Without a title, a text's first words usually name its subject.
            titles = {d.id: d.title or " ".join(d.text.split()[:4]) for d in reversed(documents)}
            (partial / "titles.json").write_text(json.dumps(titles))
            self._build(documents, partial)
            partial.rename(self.folder)
        except OSError as error:
            if not self.folder.exists():  # or another process has built it meanwhile
                raise SparringError(f"cannot write {self.folder}: {error.strerror}.") from None
        finally:
            shutil.rmtree(partial, ignore_errors=True)


class Bm25Index(LocalIndex):
    def __init__(self, corpora: Sequence[Path], paragraphs: Sequence[Document] = ()) -> None:
        bm25s = import_bm25s()
        super().__init__(f"bm25s {bm25s.__version__}", corpora, paragraphs)
        self._bm25 = bm25s.BM25.load(self.folder, mmap=True, show_progress=False)

    def _build(self, documents: Sequence[Document], folder: Path) -> None:
        ids: dict[str, int] = {}  # in order of appearance, and far smaller than the words
        rows = [[ids.setdefault(t, len(ids)) for t in _indexed(one)] for one in documents]
        bm25 = import_bm25s().BM25()
        bm25.index((rows, ids), show_progress=False)
        bm25.save(folder, show_progress=False)

    def _scores(self, query: str) -> NDArray[np.float32]:
        known = self._bm25.get_tokens_ids([*keywords(query), _as_name(query)])
        scores: NDArray[np.float32] = self._bm25.get_scores_from_ids(known)
        return scores


def _indexed(document: Document) -> list[str]:
    names = dict.fromkeys(map(_as_name, (document.title, bare_title(document.title))))
    heading = [*terms(document.title), *names] if document.title else []
    return heading * _TITLE_WEIGHT + terms(document.text)


def _as_name(text: str) -> str:
    """Join a text into one term, so that a name ranks its own article above mentions of it."""
    return "=" + " ".join(terms(text))


class DenseIndex(LocalIndex):
    """Exact nearest-neighbour search over the passages' embeddings."""

    def __init__(self, model: str, corpora: Sequence[Path], paragraphs: Sequence[Document]) -> None:
        self._embedder = Embedder(model, "env.search.model")
        weights = [stamp(file) for file in sorted(Path(model).glob("*.safetensors"))]
        super().__init__(f"vectors {model} {weights}", corpora, paragraphs)
        self._vectors = np.load(self.folder / "vectors.npy", mmap_mode="r")

    def _build(self, documents: Sequence[Document], folder: Path) -> None:
        texts = [f"{document.title}\n{document.text}" for document in documents]
        np.save(folder / "vectors.npy", self._embedder.documents(texts))

    def _scores(self, query: str) -> NDArray[np.float32]:
        cosines: NDArray[np.float32] = self._vectors @ self._embedder.query(query)
        return cosines + 1
