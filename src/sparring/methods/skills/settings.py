"""The `[skills]` table, and the keys of `[sft]` that teach a model to write skills."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from sparring.methods.skills.files import BUILT_IN_LESSONS, read_bank, read_lessons
from sparring.remote.settings import Endpoint
from sparring.settings import ABLATION, RESUMABLE, Copied, ModelName, Settings, keys_for, setting


def _lines(read: Callable[[Path], Sequence[BaseModel]], path: Path) -> list[str]:
    return [entry.model_dump_json() for entry in read(path)]


class WriterSettings(Endpoint):
    """A model that writes the candidates in the policy's place."""

    temperature: float = setting(0.7, RESUMABLE, ge=0)


class LessonSettings(Settings):
    """Part of `[sft]`."""

    lessons: Annotated[Path | None, Copied("lessons", partial(_lines, read_lessons))] = None
    """Examples of writing skills; by default built-in ones, if the policy writes any."""
    lessons_per_step: int = Field(default=2, ge=0)
    """Lessons beside each batch."""
    lesson_weight: float | None = Field(default=None, gt=0)
    """The weight of their loss; by default 1, or 0.1 for built-in ones."""

    def lessons_for(self, skills: "SkillSettings | None") -> Path | None:
        """The file of lessons that the warm start reads, if any."""
        policy_writes = skills and not (skills.frozen or skills.writer)
        usual = BUILT_IN_LESSONS if policy_writes else None
        return (self.lessons or usual) if self.lessons_per_step else None


class SkillSettings(Settings):
    """Tips that are written from failures, tested, and kept if they help (SAPO)."""

    bank: Annotated[Path | None, Copied("skills", partial(_lines, read_bank))] = None
    """A file of skills to start from; by default the model's own."""
    frozen: bool = False
    """Use the bank, and write no candidates."""
    embedder: ModelName = setting("sentence-transformers/all-MiniLM-L6-v2", purpose="retrieval")
    """The embedding model that finds similar skills and tasks."""
    shortlist: int = setting(6, purpose="retrieval", ge=1)
    """The most similar skills to consider for a task."""
    shown: int = setting(3, purpose="retrieval", ge=1)
    """How many of those go into the prompt."""
    scoring: bool = setting(True, ABLATION, "retrieval")
    """Rank and prune skills by the policy's likelihood, and train that."""
    unit: int = Field(default=4, ge=1)
    """How many similar tasks test one candidate."""
    rollouts_read: int = Field(default=4, ge=1)
    """Rollouts that a candidate's writer reads."""
    max_tokens: int = Field(default=96, ge=1)
    """The longest candidate that the policy may write."""
    writer: WriterSettings | None = None
    validation: bool = setting(True, ABLATION)
    """Keep only the candidates that help."""
    trials: int = Field(default=1, ge=1)
    """Units that a candidate is tested on."""
    patience: int | None = Field(default=None, ge=1)
    """After this many fruitless steps, test only once in so many."""
    promote_every: int = Field(default=5, ge=1)
    """Steps between promotions to the bank."""
    promoted_share: float = Field(default=0.2, gt=0, le=1)
    """The largest share of candidates to promote."""
    margin: float = Field(default=0.0, ge=0)
    """Standard errors by which a candidate must help."""
    similarity: float = Field(default=0.8, gt=0, le=1)
    """The cosine at which a candidate duplicates a kept skill."""
    capacity: int = Field(default=45, ge=1)
    """The most skills in the bank."""
    generator_weight: float = setting(1.0, ABLATION, ge=0)
    """The weight of the loss on writing skills."""
    scorer_weight: float = setting(1.0, ABLATION, ge=0)
    """The weight of the loss on ranking them."""
    help_weight: float = setting(0.1, ABLATION, ge=0)
    """How strongly help is reinforced, where harm is suppressed with 1."""
    shared_baseline: bool = setting(False, ABLATION)
    """Use one baseline for both halves of a group."""

    @property
    def retrieval(self) -> dict[str, Any]:
        """The settings that a frozen bank needs."""
        return self.model_dump(include=keys_for(SkillSettings, "retrieval"))
