"""Writes that either happen whole or not at all, and the version stamped on them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparring.errors import InputError, SparringError

FORMAT_VERSION = 1
PARTIAL = ".partial"


def stamped(record: dict[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION} | record


def parse_stamped(text: str | bytes, place: Path) -> dict[str, Any]:
    """Parse a stored record, and check and remove its format version."""
    try:
        record: dict[str, Any] = json.loads(text)
        version = record.pop("format_version")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{place} is damaged. Restore it, or start a new run.") from None
    if version != FORMAT_VERSION:
        raise InputError(f"{place} has format version {version}. Upgrade Sparring to read it.")
    return record


def write_json(path: Path, record: dict[str, Any]) -> None:
    """Write a record, with the format version, in one step."""
    write_whole(path, (json.dumps(stamped(record), indent=2) + "\n").encode())


def append_json(path: Path, record: dict[str, Any]) -> None:
    """Append a record, with the format version, as a line."""
    with writing(path):
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(stamped(record)) + "\n")
        flush(path)


def read_json(path: Path) -> dict[str, Any]:
    return parse_stamped(path.read_bytes(), path)


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file in one step."""
    partial = path.with_name(path.name + PARTIAL)
    with writing(path):
        try:
            path.parent.mkdir(exist_ok=True)
            partial.write_bytes(data)
            flush(partial)
            partial.replace(path)
            flush(path.parent)
        finally:
            partial.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open folders
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing(path: Path, *more_errors: type[Exception]) -> Iterator[None]:
    """Turn a failed write into a SparringError."""
    errors: tuple[type[Exception], ...] = (OSError, *more_errors)
    try:
        yield
    except errors as error:
        raise SparringError(
            f"cannot write {path} ({error}). Earlier checkpoints are intact: "
            "make room, then continue with --resume."
        ) from error


def require_new_file(out: Path) -> None:
    """Refuse a place where nothing can be written, or something would be lost."""
    if out.exists():
        raise InputError(f"{out} exists already. Delete it, or choose another --out.")
    if out.suffix.lower() != ".jsonl" or not out.absolute().parent.is_dir():
        raise InputError(f"--out {out}: name a .jsonl file in a folder that exists.")
