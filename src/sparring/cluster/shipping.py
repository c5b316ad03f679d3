"""Copies the user's code and data into one folder, which Ray sends to every node."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from sparring.errors import InputError
from sparring.runs.folder import RunFolder

MOST_MB = 256  # Ray's own limit is 512
_CONTENTS = "contents.json"
_MOST_FILES = 20_000
_UNWANTED = {"__pycache__", "node_modules"}


def pack(code: Iterable[Path], data: Iterable[Path], bundle: Path) -> list[Path]:
    """Copy folders of code, and as much of the data as fits. Returns the data that does not."""
    packed: list[Path] = []
    left: list[Path] = []
    room = MOST_MB * 2**20
    needed = dict.fromkeys(code)
    for source in [*needed, *(path for path in data if path.exists())]:
        files = _files_within(source, bundle, room)
        if files is None and source in needed:
            raise InputError(
                f"{source} would be sent to every node, and holds over {MOST_MB} MB or "
                f"{_MOST_FILES} files. Give your code a folder of its own."
            )
        (left if files is None else packed).append(source)
        for file in files or []:
            (copy := place_of(file, bundle)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
            room -= copy.stat().st_size
    bundle.mkdir(exist_ok=True)
    (bundle / _CONTENTS).write_text(json.dumps(list(map(str, packed))), encoding="utf-8")
    return left


def unpacked(path: str, bundle: Path) -> str:
    """Where a node finds what the driver has at `path`: in the bundle, or else at that path."""
    packed = json.loads((bundle / _CONTENTS).read_bytes())
    copy = place_of(Path(path), bundle)
    return str(copy) if any(map(Path(path).is_relative_to, packed)) and copy.exists() else path


def place_of(path: Path, bundle: Path) -> Path:
    """Where a path's copy is, if it has one. A folder may be there with only part of its files."""
    return bundle / path.relative_to(path.anchor)


def _files_within(source: Path, bundle: Path, room: int) -> list[Path] | None:
    """The source's files that are not packed yet, or None if they are too many or too large."""
    files: list[Path] = []
    for file in _walk(source) if source.is_dir() else [source]:
        if file.is_file() and not place_of(file, bundle).exists():
            files.append(file)
            if (room := room - file.stat().st_size) < 0 or len(files) > _MOST_FILES:
                return None
    return files


def _walk(top: Path) -> Iterator[Path]:
    """A folder's files, without runs, environments and hidden files, which may hold keys."""
    seen: set[Path] = set()  # links may lead in circles
    for folder, folders, names in os.walk(top, followlinks=True):
        seen.add(Path(folder).resolve())
        paths = (Path(folder, name) for name in folders)
        folders[:] = [
            path.name for path in paths if _is_wanted(path) and path.resolve() not in seen
        ]
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def _is_wanted(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    is_clutter = folder.name.startswith(".") or folder.name in _UNWANTED
    return not (is_environment or is_clutter or RunFolder(folder).is_claimed)
