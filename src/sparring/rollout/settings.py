"""The `[rollout]` and `[user]` tables."""

from pydantic import Field

from sparring.remote.settings import Helper
from sparring.settings import COMMON, FITTED, RESUMABLE, Settings, setting


class RolloutSettings(Settings):
    """The limits of an episode, in training and evaluation alike."""

    max_reply_tokens: int = setting(96, FITTED | COMMON, ge=1)
    """The longest reply that the agent may write."""
    max_replies_per_turn: int = setting(6, FITTED, ge=1)
    """The most replies in a turn, each with at most 32 calls."""
    max_context_tokens: int = setting(4096, FITTED | COMMON, ge=2)
    """The longest conversation."""
    concurrency: int = setting(128, RESUMABLE, ge=1, le=4096)
    """Episodes in play at once."""


class UserSettings(Helper):
    """The model that plays the user in turns with a `goal`."""

    max_messages: int = Field(default=6, ge=1)
    """The most that it sends in a turn."""
