"""The `[ppo]` table."""

from pydantic import Field

from sparring.settings import Settings


class PpoSettings(Settings):
    """ToolRLA's baseline: a learnt value function takes the place of each group's mean."""

    memory: float = Field(default=0.7, ge=0, le=1)
    """The weight that earlier rollouts keep in the critic's fit, at each step."""
