"""The `[skills]` table."""

from pathlib import Path

from pydantic import Field

from sparring.remote.settings import Endpoint
from sparring.validation import Checked

RETRIEVAL = {"embedder", "shortlist", "shown", "scoring"}  # the settings that a frozen bank needs


class WriterSettings(Endpoint):
    """A model that writes the candidates in the policy's place."""

    temperature: float = Field(default=0.7, ge=0)


class SkillSettings(Checked):
    """How skills are retrieved, written, tested and kept."""

    bank: Path | None = None  # by default the model's own, if it has one
    frozen: bool = False

    embedder: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    shortlist: int = Field(default=6, ge=1)
    shown: int = Field(default=3, ge=1)
    scoring: bool = True

    unit: int = Field(default=4, ge=1)
    rollouts_read: int = Field(default=4, ge=1)
    max_tokens: int = Field(default=96, ge=1)
    writer: WriterSettings | None = None

    validation: bool = True
    trials: int = Field(default=1, ge=1)
    promote_every: int = Field(default=5, ge=1)
    promoted_share: float = Field(default=0.2, gt=0, le=1)
    margin: float = Field(default=0.0, ge=0)
    similarity: float = Field(default=0.8, gt=0, le=1)
    capacity: int = Field(default=45, ge=1)

    generator_weight: float = Field(default=1.0, ge=0)
    scorer_weight: float = Field(default=1.0, ge=0)
    help_weight: float = Field(default=0.1, ge=0)
    shared_baseline: bool = False

    @property
    def policy_writes(self) -> bool:
        """Whether the candidates are the policy's own."""
        return not (self.frozen or self.writer)
