"""Episode files: gzipped JSON Lines, an episode a line."""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from sparring.runs.files import parse_stamped, stamped, write_whole
from sparring.types import Episode

_EPISODE = TypeAdapter(Episode)


def write_episodes(path: Path, groups: Sequence[Sequence[Episode]]) -> None:
    """Store episodes, each with the number of its group."""
    lines = [
        json.dumps(stamped({"group": number} | _EPISODE.dump_python(episode, mode="json"))) + "\n"
        for number, group in enumerate(groups)
        for episode in group
    ]
    write_whole(path, gzip.compress("".join(lines).encode(), compresslevel=5, mtime=0))


def read_episodes(path: str | Path) -> list[Episode]:
    """The episodes in one file of a run's `episodes` folder."""
    with gzip.open(path) as lines:
        return [_EPISODE.validate_python(parse_stamped(line, Path(path))) for line in lines]
