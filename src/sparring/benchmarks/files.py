"""A benchmark's files, found by name in a folder or a tar file."""

import re
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparring.data.records import Record, read_records
from sparring.errors import InputError, describe

_MOST_MB = 256


@contextmanager
def files_in(source: Path, pattern: str, advice: str) -> Iterator[list[Path]]:
    """The matching files, in order, which exist for as long as the block lasts."""
    if not source.exists():
        raise InputError(f"there is no {source}. {advice}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = source if source.is_dir() else _unpacked(source, pattern, Path(scratch), advice)
        if not (found := sorted(folder.rglob(pattern))):
            raise InputError(f"{source} holds no {pattern}. {advice}")
        yield found


def _unpacked(archive: Path, pattern: str, folder: Path, advice: str) -> Path:
    room = _MOST_MB * 2**20
    try:
        with tarfile.open(archive) as members:
            for member in members:
                is_wanted = member.isfile() and Path(member.name).match(pattern)
                if is_wanted and (file := members.extractfile(member)):
                    if (room := room - member.size) < 0:
                        raise InputError(f"{archive} holds over {_MOST_MB} MB. {advice}")
                    # Only plain names, so that nothing lands outside the folder.
                    path = folder.joinpath(*re.findall(r"\w[\w.-]*", member.name))
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(file.read())
    except (tarfile.TarError, OSError, EOFError) as error:
        raise InputError(f"cannot read {archive} ({describe(error):.80}). {advice}") from None
    return folder


def records_in(path: Path) -> list[Record]:
    """A file's records. Raises InputError if it has none."""
    if not (records := read_records(path)):
        raise InputError(f"{path.name} is empty. Get it again.")
    return records


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Turn a failure to read a record into an InputError."""
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError, SyntaxError) as error:
        raise InputError(f"{place} is not as published ({describe(error):.100}).") from None
