"""The published games, in a folder or an archive, and tasks that name them."""

import os
import re
import tarfile
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, zip_longest
from pathlib import Path

from sparring.envs.games.settings import GameSettings
from sparring.envs.games.text import to_win
from sparring.errors import InputError, describe
from sparring.seeds import shuffled
from sparring.textfiles import read_text
from sparring.types import Task

KINDS = {
    "pick_and_place_simple": "pick",
    "look_at_obj_in_light": "look",
    "pick_clean_then_place_in_recep": "clean",
    "pick_heat_then_place_in_recep": "heat",
    "pick_cool_then_place_in_recep": "cool",
    "pick_two_obj_and_place": "pick_two",
}
_FILE = "game.tw-pddl"
_MOST_MB = 1024  # of all games together; the published ones take a third of that
_GOAL = re.compile(r'Your task is to: [^"\\]+')
_UNSOLVABLE = re.compile(r'"solvable":\s*false')
_ADVICE = "Run alfworld-download, or set 'env.game.data' to the games' folder or tar file."


def read_games(settings: GameSettings) -> dict[str, str]:
    """Each playable game's text, under "split/task/trial"."""
    usual = Path(os.environ.get("ALFWORLD_DATA", "~/.cache/alfworld")).expanduser()
    if not (source := settings.data or usual).exists():
        raise InputError(f"there is no {source}. {_ADVICE}")
    return _games_in(source, source.stat().st_mtime_ns)


def game_tasks(settings: GameSettings) -> dict[str, list[Task]]:
    """The training tasks, and as held-out ones the seen and then the unseen rooms."""
    games = read_games(settings)

    def tasks(split: str, family: str, most: int | None) -> list[Task]:
        by_kind: dict[str, list[Task]] = {kind: [] for kind in KINDS.values()}
        for name in shuffled([name for name in games if name.startswith(f"{split}/")], 0):
            kind, goal = KINDS[_type_of(name)], _GOAL.findall(games[name])[0]
            task = Task(id=name, kind=family + kind, state={"game": name}, turns=to_win(goal))
            by_kind[kind].append(task)
        return list(filter(None, chain(*zip_longest(*by_kind.values()))))[:most]  # kinds in turn

    training = tasks("train", "", settings.tasks) or tasks("valid_train", "", settings.tasks)
    if not training:
        raise InputError(f"no games are under 'train' or 'valid_train'. {_ADVICE}")
    seen = tasks("valid_seen", "seen/", settings.held_out)
    unseen = tasks("valid_unseen", "unseen/", settings.held_out)
    return {"tasks": training, "eval_tasks": seen + unseen}


@lru_cache(maxsize=1)
def _games_in(source: Path, _changed: int) -> dict[str, str]:
    games, size = {}, 0
    for path, text in _game_files(source):
        if (size := size + len(text)) > _MOST_MB * 2**20:
            raise InputError(f"{source} has over {_MOST_MB} MB of games. Use a part of it.")
        name = "/".join(path.parts[-4:-1])
        # ALFWorld itself leaves out the games with sliced objects or movable containers.
        is_supported = _type_of(name) in KINDS and "Sliced" not in name
        if is_supported and not _UNSOLVABLE.search(text):
            if not _GOAL.search(text):
                raise InputError(f"{source}: the game {name} is damaged. Get it again.")
            games[name] = text
    if not games:
        raise InputError(f"{source} holds no '{_FILE}' files. {_ADVICE}")
    return dict(sorted(games.items()))


def _type_of(name: str) -> str:
    return name.partition("/")[2].partition("-")[0]


def _game_files(path: Path) -> Iterator[tuple[Path, str]]:
    if path.is_dir():
        yield from ((file, read_text(file)) for file in path.rglob(_FILE))
        return
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                is_game = member.isfile() and Path(member.name).name == _FILE
                if is_game and (file := archive.extractfile(member)):
                    yield Path(member.name), file.read(_MOST_MB * 2**20 + 1).decode()
    except (tarfile.TarError, OSError, EOFError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {path} ({describe(error):.100}). {_ADVICE}") from None
