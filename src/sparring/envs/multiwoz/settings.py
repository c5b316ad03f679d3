"""The `[env.multiwoz]` table."""

from pathlib import Path

from pydantic import Field

from sparring.settings import RESUMABLE, Settings, setting


class MultiWozSettings(Settings):
    """Bookings for MultiWOZ's tourists."""

    data: Path | None = setting(None, RESUMABLE)
    """A folder with `DOMAIN_db.json` and `DOMAIN_dialogues.jsonl`."""
    experts: int = Field(default=8, ge=1)
    """How many solved conversations the warm start gets."""
