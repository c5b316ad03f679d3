"""What a rollout worker needs in order to play as the driver would."""

import inspect
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from sparring.cluster.shipping import place_of, unpacked
from sparring.engine.requests import Sampler
from sparring.envs.env import SharedFactory
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError, describe
from sparring.rewards.scoring import RewardFunction
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.player import LocalPlayer
from sparring.rollout.settings import RolloutSettings
from sparring.training.config import Config
from sparring.training.models import load_template
from sparring.training.setup import Setup
from sparring.training.world import make_grader, make_referee
from sparring.usercode import split_reference

_OF_EPISODES = ("env", "reward", "compliance")  # the tables whose paths a worker reads


@dataclass(frozen=True)
class Outfit:
    """Made on the driver, and called on a worker."""

    config: Config
    limits: RolloutSettings
    objects: bytes  # the tools and the reward, which can be read only once their modules are found
    module_path: list[str]
    directory: str
    is_shipped: bool

    @classmethod
    def of(
        cls, setup: Setup, tools: ToolSource | None, reward: RewardFunction | None, *, ship: bool
    ) -> Self:
        """Raises InputError if the run cannot be spread over workers."""
        from ray import cloudpickle

        try:
            objects = cloudpickle.dumps((tools, reward))
        except Exception as error:
            raise InputError(
                f"the tools or the reward cannot be sent to a worker ({describe(error):.200}). "
                "Put them in a file, and name it in 'env.tools' or 'reward.kind'."
            ) from None
        module_path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100 (links stay)
        return cls(setup.config, _limits(setup), objects, module_path, str(Path.cwd()), ship)

    def __call__(self, source: str, loop: BackgroundLoop, sampler: Sampler) -> LocalPlayer:
        config, module_path, directory = self.config, self.module_path, self.directory
        if self.is_shipped:
            cargo = Path.cwd()  # Ray starts a worker in its working_dir
            tables = config.model_dump(mode="json", exclude_none=True)
            tables |= {name: _moved(tables[name], cargo) for name in _OF_EPISODES if name in tables}
            config = Config.model_validate(tables)
            copies = (place_of(Path(entry), cargo) for entry in module_path)
            module_path = [str(copy) for copy in copies if copy.exists()]
            directory = unpacked(directory, cargo)
            sys.path[:0] = module_path
        sys.path += [entry for entry in module_path if entry not in sys.path]
        if Path(directory).is_dir():
            os.chdir(directory)
        try:
            tools, reward = pickle.loads(self.objects)
        except Exception as error:
            raise InputError(
                f"a worker cannot load the tools or the reward ({describe(error):.200}). "
                "Install what they import on every node."
            ) from None
        referee = replace(make_referee(config, loop, tools), limits=self.limits)
        grader, template = make_grader(config, loop, reward), load_template(source, config.chat)[1]
        return LocalPlayer(referee, grader, loop, template, sampler)


def code_folders(
    config: Config, tools: ToolSource | None, reward: RewardFunction | None
) -> list[Path]:
    """Where the user's own code is. Installed packages are the nodes' to have."""
    named = [config.env.kind, config.env.tools, config.reward.kind]
    if rules := config.compliance:
        named += [rule.function for rule in (*rules.rules.values(), *rules.watch.values())]
    objects: list[Any] = [*(tools if isinstance(tools, list | tuple) else [tools]), reward]
    files = [file for reference in filter(None, named) for file in _file_of(reference)]
    files += [file for one in filter(None, objects) for file in _top_file(inspect.getmodule(one))]
    installed = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")]
    installed.append(Path(__file__).parents[1])
    return [file.parent for file in files if not any(map(file.is_relative_to, installed))]


def data_paths(config: Config) -> list[Path]:
    """The files that the environment reads. Tasks travel with their attempts."""
    env = config.env
    questions = env.files.values() if env.is_search else []  # which hold the documents
    paths = [env.directory, *env.search.corpus, env.game.data, *env.recordings, *questions]
    paths += [Path(env.tools)] if env.tools else []  # unless it is code, and no path
    return [path for path in paths if path and path.is_absolute()]


def _file_of(reference: str) -> Iterator[Path]:
    source, name = split_reference(reference)
    if source.endswith(".py"):
        yield Path(source)
    elif not Path(source).is_absolute() and (name or source in sys.modules):
        yield from _top_file(sys.modules.get(source))


def _top_file(module: ModuleType | None) -> Iterator[Path]:
    """The module's own file, or that of the package that it is in."""
    top = module and sys.modules.get(module.__name__.partition(".")[0])
    if file := getattr(top, "__file__", None) or getattr(module, "__file__", None):
        yield Path(file).absolute()


def _moved(value: Any, cargo: Path) -> Any:
    if isinstance(value, dict):
        return {key: _moved(item, cargo) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, cargo) for item in value]
    if not isinstance(value, str) or not Path(value).name:
        return value
    source, name = split_reference(value)
    return unpacked(source, cargo) + (name and f":{name}")


def _limits(setup: Setup) -> RolloutSettings:
    """Workers share out the episodes that a server allows at once."""
    config, limits, factory = setup.config, setup.referee.limits, setup.referee.env_factory
    at_once = factory.at_once if isinstance(factory, SharedFactory) else None
    if not (config.cluster and at_once and (config.env.at_once or config.env.url)):
        return limits
    if at_once < config.cluster.workers:
        raise InputError(
            f"the environment takes {at_once} episodes at once. Lower 'cluster.workers' to that, "
            "or raise 'env.at_once'."
        )
    if config.curriculum and config.curriculum.authors:
        raise InputError(
            "authors would call the tools beside the workers, and exceed 'env.at_once'. "
            "Remove 'curriculum.authors', or set cluster=false."
        )
    each = min(limits.concurrency, at_once // config.cluster.workers)
    return limits.model_copy(update={"concurrency": each})
