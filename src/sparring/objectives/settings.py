"""The `[grpo]` table."""

from typing import Literal

from pydantic import Field

from sparring.validation import Checked


class GrpoSettings(Checked):
    """The switches of the GRPO loss."""

    advantage: Literal["standardized", "rloo"] = "standardized"
    average: Literal["rollout", "token"] = "rollout"
    clip_low: float = Field(default=0.2, ge=0, lt=1)
    clip_high: float = Field(default=0.2, ge=0)
    beta: float = Field(default=0.0, ge=0)
