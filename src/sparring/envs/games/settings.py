"""The `[env.game]` table."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from sparring.settings import RESUMABLE, Settings, setting


class GameSettings(Settings):
    """ALFWorld and WebShop."""

    data: Path | None = setting(None, RESUMABLE)
    """Where the game's published files are."""
    admissible: bool = True
    """List the possible actions after each observation."""
    tasks: int | None = Field(default=None, ge=1)
    """Take a fixed sample of this many training tasks."""
    held_out: int | None = Field(default=None, ge=1)
    """Take this many from each other split."""
    workers: int = setting(2, RESUMABLE, ge=1, le=256)
    """ALFWorld's processes."""
    detours: int = Field(default=2, ge=0)
    """The most visits to wrong places in an ALFWorld walkthrough."""
    goals: Literal["synthetic", "human"] = "synthetic"
    """WebShop's goals: `"synthetic"` or `"human"`."""
    results: int = Field(default=10, ge=1)
    """Products on a page."""
    title_words: int | None = Field(default=None, ge=1)
    """Cut their titles to this many words."""
    nouns: Literal["spacy", "words"] = "spacy"
    """`"words"` scores WebShop without spaCy's tagger."""
