"""The `[experts]` and `[continuation]` tables."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from sparring.data.records import stored_records
from sparring.settings import ABLATION, Copied, Settings, setting


class ExpertSettings(Settings):
    """Solutions that join groups of rollouts (DAVID-GRPO)."""

    file: Annotated[Path | None, Copied("experts", stored_records)] = None
    """A file of solutions; by default the tasks' references."""
    tasks: int | None = Field(default=None, ge=1)
    """How many tasks have one; by default all that can."""
    always: bool = False
    """Join every group, not only those whose rollouts all do worse."""
    steps: int | None = Field(default=None, ge=1)
    """Begin RL with this many steps on their tasks, and use none after."""
    learning_rate: float | None = Field(default=None, gt=0)
    """The rate of those steps; by default `train`'s."""

    @model_validator(mode="after")
    def _require_a_phase(self) -> Self:
        if self.learning_rate and not self.steps:
            raise ValueError("'learning_rate' is for a phase of the experts' own. Set 'steps'.")
        return self


class ContinuationSettings(Settings):
    """New endings for the best rollout of a group that has no perfect one (DAVID-GRPO)."""

    count: int = Field(default=1, ge=1, le=64)
    """Endings to sample. The best may join the group."""
    blind: bool = setting(False, ABLATION)
    """Cut any rollout anywhere, and let every ending join."""
