"""The `[chat]` table."""

from typing import Literal

from sparring.validation import Checked


class ChatSettings(Checked):
    """How tools and calls are written for the model."""

    format: Literal["auto", "compact", "hermes", "llama"] = "auto"
    system: str = ""
