"""The `[rollout]` and `[user]` tables."""

from pydantic import Field

from sparring.remote.settings import Endpoint
from sparring.validation import Checked, fitted


class RolloutSettings(Checked):
    """The limits of an episode, in training and evaluation alike."""

    max_reply_tokens: int = fitted(96, ge=1)
    """At least 96. Raise it for models that answer at more length than the references."""
    max_replies_per_turn: int = fitted(6, ge=1)
    """At least 6, and more in games. Each holds at most 32 calls."""
    max_context_tokens: int = fitted(4096, ge=2)
    """At least 4,096, or the model's limit if that is lower."""
    concurrency: int = Field(default=128, ge=1, le=4096)
    """Episodes in play at once."""


class UserSettings(Endpoint):
    """The model that plays the user in turns with a `goal`."""

    max_messages: int = Field(default=6, ge=1)
    """In one turn, its opening included."""
