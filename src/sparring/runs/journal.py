"""What the curriculum keeps in a run folder, beside its state in each checkpoint."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from sparring.errors import InputError
from sparring.runs.checkpoints import step_name
from sparring.runs.files import read_json, write_json, writing


class Journal:
    """A file for each epoch boundary, named after the step that it came before.

    Files past the last checkpoint stay, so that a resumed run gets the same arrivals again.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, step: int) -> dict[str, Any] | None:
        """The record of a boundary, if it was reached before."""
        return read_json(path) if (path := self._file(step)).exists() else None

    def write(self, step: int, record: dict[str, Any]) -> None:
        """Store the record of a boundary."""
        write_json(self._file(step), record)

    def forget(self, step: int) -> None:
        """Drop a record from before a resume, where the step no longer follows a boundary."""
        self._file(step).unlink(missing_ok=True)

    def until(self, last_step: int) -> dict[int, dict[str, Any]]:
        """The records by step."""
        return {step: one for step in range(1, last_step + 1) if (one := self.read(step))}

    def _file(self, step: int) -> Path:
        return self.folder / f"{step_name(step)}.json"


class ReplyCache:
    """An author's replies, so that no request is paid for twice."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> tuple[str, int] | None:
        """A reply with its tokens. A damaged entry is asked for again."""
        with suppress(OSError, InputError, KeyError):
            entry = read_json(self._folder / f"{key}.json")
            return entry["text"], entry["tokens"]
        return None

    def put(self, key: str, written: tuple[str, int]) -> None:
        """Keep a reply."""
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        write_json(self._folder / f"{key}.json", {"text": written[0], "tokens": written[1]})
