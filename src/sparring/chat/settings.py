"""The `[chat]` table."""

from typing import Literal

from pydantic import Field

from sparring.validation import Checked


class ChatSettings(Checked):
    """How tools and calls are written for the model."""

    format: Literal["auto", "compact", "hermes", "llama", "plain"] = "auto"
    system: str = ""
    history: int | None = Field(default=None, ge=1)
