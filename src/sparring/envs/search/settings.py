"""The `[env.search]` table."""

from typing import Literal, Self

from pydantic import Field, model_validator

from sparring.addresses import Url
from sparring.settings import RESUMABLE, Files, ModelName, Settings, setting


class SearchSettings(Settings):
    """What is searched, and what a search shows."""

    corpus: Files = setting([], RESUMABLE)
    """Folders and files of documents."""
    paragraphs: bool = True
    """Also search the paragraphs that come with the questions."""
    questions: int | None = Field(default=None, ge=1)
    """Take a fixed sample of this many from each task file."""
    retriever: Literal["bm25", "dense", "remote"] = "bm25"
    """`"bm25"`, `"dense"` or `"remote"`."""
    model: ModelName = "sentence-transformers/all-MiniLM-L6-v2"
    """The dense retriever's embedding model."""
    url: Url | None = setting(None, RESUMABLE)
    """The remote retriever's address."""
    hits: int = Field(default=3, ge=1, le=100)
    """Documents that a search shows."""
    snippet_words: int = Field(default=60, ge=1)
    """Words shown of each."""
    searches: int = Field(default=10, ge=0)
    """The most searches in a turn. With 0 the agent has no tool, as a baseline."""
    remind: bool = False
    """End each result with the searches left, the question and a request for a short answer."""

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if (self.retriever == "remote") != bool(self.url):
            raise ValueError("'url' and retriever = 'remote' go together. Set both or neither.")
        if self.url and self.corpus:
            raise ValueError("a remote retriever has its own documents. Remove 'corpus'.")
        return self
