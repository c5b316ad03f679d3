"""The `[env.search]` table."""

from typing import Literal, Self

from pydantic import Field, model_validator

from sparring.addresses import Url
from sparring.validation import Checked, Files


class SearchSettings(Checked):
    """What is searched, and what a search shows."""

    corpus: Files = []
    """Folders and files of [documents](search.md#documents)."""
    paragraphs: bool = True
    """Also search those that come with the questions."""
    questions: int | None = Field(default=None, ge=1)
    """Take a fixed sample of this many from each task file, with their paragraphs."""
    retriever: Literal["bm25", "dense", "remote"] = "bm25"
    """Or `"dense"` or `"remote"`."""
    model: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    """For `"dense"`: a hub id or a folder."""
    url: Url | None = None
    """For `"remote"`."""
    hits: int = Field(default=3, ge=1, le=100)
    """For each search."""
    snippet_words: int = Field(default=60, ge=1)
    """For each hit."""
    searches: int = Field(default=10, ge=1)
    """In a turn. Further ones return an error."""

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if (self.retriever == "remote") != bool(self.url):
            raise ValueError("'url' and retriever = 'remote' go together. Set both or neither.")
        if self.url and self.corpus:
            raise ValueError("a remote retriever has its own documents. Remove 'corpus'.")
        return self
