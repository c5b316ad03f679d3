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
from sparring.config.schema import Config
from sparring.engine.requests import Sampler
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError, describe
from sparring.prepare.models import load_template
from sparring.prepare.setup import Setup
from sparring.prepare.task_set import make_episode_runner, make_grader
from sparring.rewards.reward import RewardFunction
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.runner import LocalRunner
from sparring.rollout.settings import RolloutSettings
from sparring.usercode import split_reference

_WITH_PATHS = {"env", "reward", "compliance"}
_OF_EPISODES = {*_WITH_PATHS, "chat", "rollout", "judge", "user"}


@dataclass(frozen=True)
class WorkerSpec:
    """Made on the driver. Calling it on a worker builds that worker's rollout runner."""

    tables: dict[str, Any]  # the settings that an episode needs
    limits: RolloutSettings
    objects: bytes  # the tools and the reward, which can be read only once their modules are found
    module_path: list[str]
    directory: str
    is_shipped: bool

    @classmethod
    def of(
        cls, setup: Setup, tools: ToolSource | None, reward: RewardFunction | None, *, ship: bool
    ) -> Self:
        """The spec for a run. Raises InputError if the run cannot be spread over workers."""
        from ray import cloudpickle

        try:
            objects = cloudpickle.dumps((tools, reward))
        except Exception as error:
            raise InputError(
                f"the tools or the reward cannot be sent to a worker ({describe(error):.200}). "
                "Put them in a file, and name it in 'env.tools' or 'reward.kind'."
            ) from None
        module_path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100 (links stay)
        tables = setup.config.model_dump(mode="json", exclude_none=True, include=_OF_EPISODES)
        return cls(tables, _limits(setup), objects, module_path, str(Path.cwd()), ship)

    def __call__(self, source: str, loop: BackgroundLoop, sampler: Sampler) -> LocalRunner:
        tables, module_path, directory = self.tables, self.module_path, self.directory
        if self.is_shipped:
            bundle = Path.cwd()  # Ray starts a worker in its working_dir
            tables = tables | {n: _moved(tables[n], bundle) for n in tables.keys() & _WITH_PATHS}
            copies = (place_of(Path(entry), bundle) for entry in module_path)
            module_path = [str(copy) for copy in copies if copy.exists()]
            directory = unpacked(directory, bundle)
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
        config = Config.model_validate(tables)
        episode_runner = replace(make_episode_runner(config, loop, tools), limits=self.limits)
        grader, template = make_grader(config, loop, reward), load_template(source, config.chat)[1]
        return LocalRunner(episode_runner, grader, loop, template, sampler)


def code_folders(
    config: Config, tools: ToolSource | None, reward: RewardFunction | None
) -> list[Path]:
    """The folders of the user's own code. Installed packages are left to the nodes."""
    named = [config.env.kind, config.env.tools, config.reward.kind]
    if rules := config.compliance:
        named += [rule.function for rule in (*rules.rules.values(), *rules.watch.values())]
    objects: list[Any] = [*(tools if isinstance(tools, list | tuple) else [tools]), reward]
    files = [file for reference in filter(None, named) for file in _file_of(reference)]
    files += [file for one in filter(None, objects) for file in _top_file(inspect.getmodule(one))]
    installed = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")]
    installed.append(Path(__file__).parents[1])
    return [file.parent for file in files if not any(map(file.is_relative_to, installed))]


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


def _moved(value: Any, bundle: Path) -> Any:
    if isinstance(value, dict):
        return {key: _moved(item, bundle) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, bundle) for item in value]
    if not isinstance(value, str) or not Path(value).name:
        return value
    source, name = split_reference(value)
    return unpacked(source, bundle) + (name and f":{name}")


def _limits(setup: Setup) -> RolloutSettings:
    """One worker's rollout limits, with its share of the episodes allowed at once."""
    cluster, limits = setup.config.cluster, setup.episode_runner.limits
    if not (cluster and (at_once := setup.at_once)):
        return limits
    if at_once < cluster.workers:
        raise InputError(
            f"the environment takes {at_once} episodes at once. Lower 'cluster.workers' to that, "
            "or raise 'env.at_once'."
        )
    each = min(limits.concurrency, at_once // cluster.workers)
    return limits.model_copy(update={"concurrency": each})
