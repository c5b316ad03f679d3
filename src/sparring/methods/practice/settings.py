"""The `[self_imitation]`, `[recovery]` and `[distillation]` tables."""

from pydantic import Field

from sparring.remote.settings import Helper
from sparring.settings import Settings


class SelfImitationSettings(Settings):
    """Imitate grown variants of the agent's own successes."""

    examples: int = Field(default=2, ge=1)
    """Successes in a step: the step's own first, and then earlier ones."""


class RecoverySettings(Settings):
    """New endings after a failed call, in groups without a success."""

    count: int = Field(default=4, ge=2, le=64)
    """Endings to sample, which make a group of their own."""


class DistillationSettings(Helper):
    """A teacher that finishes the agent's failed rollouts."""
