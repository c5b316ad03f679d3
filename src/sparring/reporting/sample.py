"""As many of a run's episodes as a page can show quickly, spread evenly over it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sparring.runs.episodes import episode_lines, parse_episode
from sparring.runs.folder import RunFolder
from sparring.types import Episode

Item = TypeVar("Item")
_MOST_STEPS = 40
_GROUP = re.compile(rb'"group": ?(\d+)')


@dataclass(frozen=True)
class StepGroup:
    """The stored episodes of one task at one step."""

    step: int
    episodes: list[Episode]


def sample_training(run: RunFolder, most: int) -> list[StepGroup]:
    """Whole groups, of about `most` episodes in all. Files that are left out are not opened."""
    files = spread(run.episode_files("step-*"), _MOST_STEPS)
    return [
        StepGroup(int(path.name.partition(".")[0].rpartition("-")[2]), episodes)
        for path in files
        for episodes in sample_file(path, most // len(files))
    ]


def sample_file(path: Path, most: int) -> list[list[Episode]]:
    """Whole groups of one file. Files of equal size give the same places."""
    numbers = [
        int(m[1]) if (m := _GROUP.search(line, 0, 80)) else 0 for line in episode_lines(path)
    ]
    present = sorted(set(numbers))
    chosen = set(spread(present, max(1, most * len(present) // max(1, len(numbers)))))
    groups = defaultdict(list)
    for number, line in zip(numbers, episode_lines(path), strict=True):
        if number in chosen:
            groups[number].append(parse_episode(line, path))
    return list(groups.values())


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """At most `most` items at even distances, the first and last among them."""
    if len(items) <= most:
        return list(items)
    return [items[index * (len(items) - 1) // max(1, most - 1)] for index in range(most)]
