"""The `[experts]` and `[continuation]` tables."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from sparring.validation import Checked


class ExpertSettings(Checked):
    """Solutions that join groups of rollouts: from a file, or else the tasks' references."""

    file: Path | None = None
    """Solutions that [join groups](search.md#experts); by default the tasks' references."""
    tasks: int | None = Field(default=None, ge=1)
    """How many tasks have one; by default all that can."""
    always: bool = False
    """Otherwise an expert joins only a group whose rollouts it all beats."""
    steps: int | None = Field(default=None, ge=1)
    """Begin RL with this many steps on their tasks, and use none after."""
    learning_rate: float | None = Field(default=None, gt=0)
    """For those steps; by default `train`'s."""

    @model_validator(mode="after")
    def _require_a_phase(self) -> Self:
        if self.learning_rate and not self.steps:
            raise ValueError("'learning_rate' is for a phase of the experts' own. Set 'steps'.")
        return self


class ContinuationSettings(Checked):
    """New endings for the best rollout of a group that has no perfect one."""

    count: int = Field(default=1, ge=1, le=64)
    """[New endings](search.md#continuation) for a group's best rollout. The best of them may
    join."""
    blind: bool = False
    """Cut any rollout anywhere, and let every ending join."""
