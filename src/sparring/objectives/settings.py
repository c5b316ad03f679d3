"""The `[grpo]` table."""

from typing import Literal

from pydantic import Field

from sparring.settings import Settings


class GrpoSettings(Settings):
    """The GRPO loss."""

    advantage: Literal["standardized", "rloo"] = "standardized"
    """`"rloo"` subtracts the other rollouts' mean, and does not divide."""
    average: Literal["rollout", "token"] = "rollout"
    """`"token"` weighs all tokens alike, rather than all rollouts."""
    clip_low: float = Field(default=0.2, ge=0, lt=1)
    """How far below 1 a token's ratio is clipped."""
    clip_high: float = Field(default=0.2, ge=0)
    """How far above 1 it is clipped."""
    beta: float = Field(default=0.0, ge=0)
    """The KL penalty against RL's start. It loads a second copy of the weights."""
