"""The `[env.game]` table."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from sparring.validation import Checked

USUAL_ACTIONS = {"alfworld": 50, "webshop": 15}  # in an episode, by the kind of game


class GameSettings(Checked):
    """Where a game's published files are, and what the agent sees."""

    data: Path | None = None
    """Where [ALFWorld's or WebShop's](games.md) published files are."""
    admissible: bool = True
    """List the possible actions after each observation."""
    tasks: int | None = Field(default=None, ge=1)
    """Take a fixed sample of this many training tasks."""
    held_out: int | None = Field(default=None, ge=1)
    """The same, from each other split."""

    # ALFWorld.
    workers: int = Field(default=2, ge=1, le=256)
    """ALFWorld's processes."""
    detours: int = Field(default=2, ge=0)
    """The most visits to wrong places in an ALFWorld walkthrough."""

    # WebShop.
    goals: Literal["synthetic", "human"] = "synthetic"
    """Or WebShop's `"human"` ones."""
    results: int = Field(default=10, ge=1)
    """Products on a page."""
    title_words: int | None = Field(default=None, ge=1)
    """Cut their titles to this many words."""
    nouns: Literal["spacy", "words"] = "spacy"
    """Or `"words"`, which needs no tagger."""
