"""The `[rollout]` and `[user]` tables."""

from pydantic import Field

from sparring.remote.settings import Endpoint
from sparring.validation import Checked


class RolloutSettings(Checked):
    """The limits of an episode, in training and evaluation alike."""

    max_reply_tokens: int = Field(default=96, ge=1)
    """Raise it for models that reason or answer at length."""
    max_replies_per_turn: int = Field(default=6, ge=1)
    """Each holds at most 32 calls. Games have more by default."""
    max_context_tokens: int = Field(default=4096, ge=2)
    """Or the model's limit, if that is lower."""
    concurrency: int = Field(default=128, ge=1, le=4096)
    """Episodes in play at once."""


class UserSettings(Endpoint):
    """The model that plays the user in turns with a `goal`."""

    max_messages: int = Field(default=6, ge=1)
    """In one turn, its opening included."""
