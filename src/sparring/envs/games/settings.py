"""The `[env.game]` table."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from sparring.validation import Checked

USUAL_ACTIONS = {"alfworld": 50, "webshop": 15}  # in an episode, by the kind of game


class GameSettings(Checked):
    """Where a game's published files are, and what the agent sees."""

    data: Path | None = None
    admissible: bool = True
    tasks: int | None = Field(default=None, ge=1)
    held_out: int | None = Field(default=None, ge=1)

    # ALFWorld.
    workers: int = Field(default=2, ge=1, le=256)
    detours: int = Field(default=2, ge=0)

    # WebShop.
    goals: Literal["synthetic", "human"] = "synthetic"
    results: int = Field(default=10, ge=1)
    title_words: int | None = Field(default=None, ge=1)
    nouns: Literal["spacy", "words"] = "spacy"
