"""The `[experts]` and `[continuation]` tables."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from sparring.validation import Checked


class ExpertSettings(Checked):
    """Solutions that join groups of rollouts: from a file, or else the tasks' references."""

    file: Path | None = None
    tasks: int | None = Field(default=None, ge=1)  # how many have one; by default, all that can
    always: bool = False  # otherwise only where it beats every rollout
    steps: int | None = Field(default=None, ge=1)  # a first phase on those tasks, and none after
    learning_rate: float | None = Field(default=None, gt=0)  # in that phase

    @model_validator(mode="after")
    def _require_a_phase(self) -> Self:
        if self.learning_rate and not self.steps:
            raise ValueError("'learning_rate' is for a phase of the experts' own. Set 'steps'.")
        return self


class ContinuationSettings(Checked):
    """New endings for the best rollout of a group that has no perfect one."""

    count: int = Field(default=1, ge=1, le=64)
    blind: bool = False  # Tree-GRPO's way: any rollout, cut anywhere, and every branch joins
