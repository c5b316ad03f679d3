"""The `[chat]` table."""

from typing import Literal

from pydantic import Field

from sparring.validation import Checked


class ChatSettings(Checked):
    """How tools and calls are written for the model."""

    format: Literal["auto", "compact", "hermes", "llama", "plain"] = "auto"
    """`"hermes"` or `"llama"` where the chat template uses that JSON, else `"compact"`. Any can be
    forced. Games use [`"plain"`](games.md#text-actions)."""
    system: str = ""
    """Your system prompt, placed before the tools."""
    history: int | None = Field(default=None, ge=1)
    """The most replies with calls that stay in the context, with their results."""
    brief_tools: bool = False
    """Show a compact tool as one line, without what describes its parameters. It saves tokens."""
    thinking: bool = False
    """Let a model that thinks before it replies, such as Qwen3, do so."""
