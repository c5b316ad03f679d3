"""The `[env.tatqa]` table."""

from pathlib import Path

from sparring.settings import RESUMABLE, Settings, setting


class TatQaSettings(Settings):
    """Questions about annual reports, in TAT-QA's files."""

    train: Path | None = setting(None, RESUMABLE)
    """The file to train on. Every sixth table that has a usable question validates."""
    test: Path | None = setting(None, RESUMABLE)
    """The file to hold out. Without one, the validation tables are scored."""
