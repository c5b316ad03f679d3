"""The `[env.search]` table."""

from typing import Literal, Self

from pydantic import Field, model_validator

from sparring.addresses import Url
from sparring.validation import Checked, Files


class SearchSettings(Checked):
    """What is searched, and what a search shows."""

    corpus: Files = []
    paragraphs: bool = True  # whether those in the task files are searched too
    questions: int | None = Field(default=None, ge=1)  # the most from each file
    retriever: Literal["bm25", "dense", "remote"] = "bm25"
    model: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    url: Url | None = None
    hits: int = Field(default=3, ge=1, le=100)
    snippet_words: int = Field(default=60, ge=1)
    searches: int = Field(default=10, ge=1)

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if (self.retriever == "remote") != bool(self.url):
            raise ValueError("'url' and retriever = 'remote' go together. Set both or neither.")
        if self.url and self.corpus:
            raise ValueError("a remote retriever has its own documents. Remove 'corpus'.")
        return self
