"""The two text games, as kinds of environment."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sparring.data.tasks import format_tasks
from sparring.envs.cache import cached_file
from sparring.envs.env import EnvFactory
from sparring.envs.games.alfworld.env import AlfWorld
from sparring.envs.games.alfworld.games import game_tasks
from sparring.envs.games.settings import GameSettings
from sparring.envs.games.webshop.env import open_shop
from sparring.envs.games.webshop.goals import shop_tasks
from sparring.envs.provider import EnvProvider
from sparring.envs.toolbox import ToolSource
from sparring.types import Episode, Task


class _GameProvider(EnvProvider):
    """Every reply is an action, and the environment gives the score."""

    has_routes = is_sandbox = True
    cannot_vary = "games have no calls to vary"
    reference_kind = "a walkthrough within [rollout]'s limits", "Raise those limits"
    published: Callable[[GameSettings], Mapping[str, Sequence[Task]]]
    factory: Callable[[GameSettings], EnvFactory]

    def open(self, tools: ToolSource | None) -> EnvFactory:
        self.refuse_tools(tools)
        return self.factory(self.settings.game)

    def task_files(self) -> dict[str, Path]:
        env = self.settings
        splits = {} if env.tasks else self.published(env.game)
        texts = {name: format_tasks(tasks) for name, tasks in splits.items() if tasks}
        return {name: cached_file(env.kind, name, text) for name, text in texts.items()} | env.files

    def verdict(self, episode: Episode) -> tuple[bool, float]:
        score = episode.turns[-1].state.get("score", 0.0) if episode.turns else 0.0
        return score == 1, score

    def data_paths(self) -> list[Path]:
        return super().data_paths() + list(filter(None, [self.settings.game.data]))


class AlfWorldProvider(_GameProvider):
    """Household tasks."""

    defaults = {"chat.format": "plain", "rollout.max_replies_per_turn": 50}
    published, factory = staticmethod(game_tasks), staticmethod(AlfWorld)


class WebShopProvider(_GameProvider):
    """Shopping by search and clicks."""

    defaults = {"chat.format": "plain", "rollout.max_replies_per_turn": 15}
    published, factory = staticmethod(shop_tasks), staticmethod(open_shop)
