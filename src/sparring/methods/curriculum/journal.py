"""What the curriculum keeps in a run folder, beside its state in each checkpoint."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from sparring.errors import InputError
from sparring.runs.checkpoints import step_name
from sparring.runs.files import read_json, write_json, writing
from sparring.runs.folder import RunFolder


class Journal:
    """A file for each epoch boundary, named after the step that it came before.

    Files past the last checkpoint stay, so that a resumed run gets the same arrivals again.
    """

    def __init__(self, run: RunFolder) -> None:
        self.folder = run.private / "curriculum"

    def read(self, step: int) -> dict[str, Any] | None:
        return read_json(path) if (path := self._file(step)).exists() else None

    def write(self, step: int, record: dict[str, Any]) -> None:
        write_json(self._file(step), record)

    def forget(self, step: int) -> None:
        """Drop a record left from before a resume, if the step no longer follows a boundary."""
        self._file(step).unlink(missing_ok=True)

    def until(self, last_step: int) -> dict[int, dict[str, Any]]:
        return {step: one for step in range(1, last_step + 1) if (one := self.read(step))}

    def _file(self, step: int) -> Path:
        return self.folder / f"{step_name(step)}.json"


class ReplyCache:
    """An author's replies, so that no request is paid for twice."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> tuple[str, int] | None:
        """The reply and its token count, or None if the entry is missing or damaged."""
        with suppress(OSError, InputError, KeyError):
            entry = read_json(self._folder / f"{key}.json")
            return entry["text"], entry["tokens"]
        return None

    def put(self, key: str, written: tuple[str, int]) -> None:
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        write_json(self._folder / f"{key}.json", {"text": written[0], "tokens": written[1]})
