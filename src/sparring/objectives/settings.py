"""The `[grpo]` table."""

from typing import Literal

from pydantic import Field

from sparring.validation import Checked


class GrpoSettings(Checked):
    """The switches of the GRPO loss."""

    advantage: Literal["standardized", "rloo"] = "standardized"
    """Or `"rloo"`: minus the other rollouts' mean, undivided."""
    average: Literal["rollout", "token"] = "rollout"
    """Or `"token"`: one mean over all tokens."""
    clip_low: float = Field(default=0.2, ge=0, lt=1)
    """How far below 1 a token's ratio is clipped."""
    clip_high: float = Field(default=0.2, ge=0)
    """And how far above."""
    beta: float = Field(default=0.0, ge=0)
    """The KL penalty against the warm-started model. Above 0 it loads a second copy and trains on
    every group."""
