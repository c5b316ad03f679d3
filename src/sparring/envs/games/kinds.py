"""Each kind of game's environment and task files."""

from pathlib import Path

from sparring.envs.cache import cached_file
from sparring.envs.env import EnvFactory
from sparring.envs.games.alfworld.env import AlfWorld
from sparring.envs.games.alfworld.games import game_tasks
from sparring.envs.games.settings import GameSettings
from sparring.envs.games.webshop.env import open_shop
from sparring.envs.games.webshop.goals import shop_tasks
from sparring.envs.tasks import format_tasks


def open_game(kind: str, settings: GameSettings) -> EnvFactory:
    """What builds each episode's environment."""
    return AlfWorld(settings) if kind == "alfworld" else open_shop(settings)


def game_files(kind: str, settings: GameSettings) -> dict[str, Path]:
    """The published splits as task files, under the names of their settings."""
    splits = game_tasks(settings) if kind == "alfworld" else shop_tasks(settings)
    return {name: cached_file(kind, name, format_tasks(t)) for name, t in splits.items() if t}
