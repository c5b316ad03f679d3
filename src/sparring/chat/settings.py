"""The `[chat]` table."""

from typing import Literal

from pydantic import Field

from sparring.settings import COMMON, INHERITED, RESUMABLE, Settings, setting


class ChatSettings(Settings):
    """How tools and calls are written for the model."""

    format: Literal["auto", "hermes-compact", "compact", "hermes", "llama", "plain"] = "auto"
    """`"hermes"` or `"llama"` where the chat template uses that JSON, `"plain"` in games, and
    otherwise `fallback`."""
    fallback: Literal["hermes-compact", "compact"] = setting("hermes-compact", INHERITED)
    """Both list tools as signatures. `"compact"` calls are shorter, but few servers read them."""
    constrain: bool = setting(True, RESUMABLE)
    """Hold calls to their tools' schemas when serving, chatting and scoring."""
    system: str = setting("", COMMON)
    """Your system prompt, placed before the tools."""
    history: int | None = Field(default=None, ge=1)
    """The most replies with calls that stay in the context."""
    brief_tools: bool = setting(False, INHERITED)
    """Save tokens by leaving out compact tools' parameter descriptions."""
    thinking: bool = setting(False, INHERITED)
    """Let a model such as Qwen3 think before it replies."""
