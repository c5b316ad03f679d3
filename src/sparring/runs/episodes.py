"""Episode files: gzipped JSON Lines, an episode a line."""

import gzip
import json
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from sparring.errors import InputError, describe
from sparring.runs.files import parse_stamped, stamped, write_whole
from sparring.runs.redaction import redact
from sparring.types import Episode

_EPISODE = TypeAdapter(Episode)


def write_episodes(
    path: Path, groups: Sequence[Sequence[Episode]], fields: Collection[str] = ()
) -> None:
    """Store episodes, each with the number of its group and without the values of `fields`."""
    lines = [
        json.dumps(stamped({"group": number} | _as_record(episode, fields))) + "\n"
        for number, group in enumerate(groups)
        for episode in group
    ]
    write_whole(path, gzip.compress("".join(lines).encode(), compresslevel=5, mtime=0))


def redacted(episode: Episode, fields: Collection[str]) -> Episode:
    """The episode as it would be stored."""
    return _EPISODE.validate_python(_as_record(episode, fields)) if fields else episode


def _as_record(episode: Episode, fields: Collection[str]) -> Any:
    if fields:  # token ids spell the same text, and a critique may quote an earlier try
        episode = replace(episode, segments=[], tips=[])
    return redact(_EPISODE.dump_python(episode, mode="json"), fields)


def read_episodes(path: str | Path) -> list[Episode]:
    """The episodes in one file of a run's `episodes` folder."""
    return [parse_episode(line, Path(path)) for line in episode_lines(Path(path))]


def episode_lines(path: Path) -> Iterator[bytes]:
    try:
        with gzip.open(path) as lines:
            yield from lines
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path} ({describe(error)}). Restore it.") from None


def parse_episode(line: bytes, path: Path) -> Episode:
    return _EPISODE.validate_python(parse_stamped(line, path))
