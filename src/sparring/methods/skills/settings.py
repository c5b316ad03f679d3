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

    bank: Path | None = None
    """The [skills](skills.md) to start from; by default the model's own, if it has any."""
    frozen: bool = False
    """Use the bank, and write no candidates."""

    embedder: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    """A hub id or a folder."""
    shortlist: int = Field(default=6, ge=1)
    """The most similar skills, for each task. No more are ever shown."""
    shown: int = Field(default=3, ge=1)
    """How many of those go into the prompt."""
    scoring: bool = True
    """Rank and prune by the policy's likelihood, and train that."""

    unit: int = Field(default=4, ge=1)
    """Similar tasks that test one candidate."""
    rollouts_read: int = Field(default=4, ge=1)
    """By its writer."""
    max_tokens: int = Field(default=96, ge=1)
    """For a candidate that the policy writes."""
    writer: WriterSettings | None = None

    validation: bool = True
    """Without it, every candidate is kept."""
    trials: int = Field(default=1, ge=1)
    """Units that a candidate is tested on."""
    patience: int | None = Field(default=None, ge=1)
    """After this many steps that wrote no kept skill, test candidates only once in so many."""
    promote_every: int = Field(default=5, ge=1)
    """Steps."""
    promoted_share: float = Field(default=0.2, gt=0, le=1)
    """The most of the waiting candidates that are kept."""
    margin: float = Field(default=0.0, ge=0)
    """Standard errors by which a utility must be above zero. 1.645 is one-sided 95%."""
    similarity: float = Field(default=0.8, gt=0, le=1)
    """The cosine at which a candidate counts as a kept skill's twin."""
    capacity: int = Field(default=45, ge=1)
    """The most kept skills."""

    generator_weight: float = Field(default=1.0, ge=0)
    """Of the loss on writing skills."""
    scorer_weight: float = Field(default=1.0, ge=0)
    """Of the loss on ranking them."""
    help_weight: float = Field(default=0.1, ge=0)
    """How strongly a helpful candidate is reinforced, where a harmful one is suppressed with 1."""
    shared_baseline: bool = False
    """One baseline for both halves of a group."""

    @property
    def policy_writes(self) -> bool:
        """Whether the candidates are the policy's own."""
        return not (self.frozen or self.writer)
