"""Checks everything that can be checked before a model's weights are loaded."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.chat.template import ChatTemplate
from sparring.envs.kinds import env_factory
from sparring.envs.replay import ReadyTask, prepare_task
from sparring.envs.settings import EnvSettings
from sparring.envs.tasks import read_tasks
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError
from sparring.rewards.scoring import Grader, RewardFunction
from sparring.rollout.episode import Arena
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.reference import has_solution
from sparring.runs.folder import RunFolder
from sparring.training.config import Config
from sparring.training.preflight import require_fit, require_solvable
from sparring.types import Task

_CHECKED_AT_ONCE = 32


@dataclass(frozen=True)
class Setup:
    """A configuration made real. `splits` is keyed as `task_files` is."""

    config: Config
    splits: dict[str, list[ReadyTask]]
    arena: Arena
    grader: Grader
    loop: BackgroundLoop
    tokenizer: Any

    @property
    def eval_tasks(self) -> list[ReadyTask]:
        """The held-out tasks, or the training tasks where there are none."""
        return self.splits.get("eval_tasks", self.splits["tasks"])

    @property
    def extra_splits(self) -> dict[str, list[ReadyTask]]:
        """The further held-out sets, by the names that the user gave them."""
        return {name: self.splits[f"extra-{name}"] for name in self.config.env.extra_eval_tasks}


def task_files(settings: EnvSettings) -> dict[str, Path]:
    """Every task file, under the name of its split."""
    files = {key: getattr(settings, key) for key in ("tasks", "validation_tasks", "eval_tasks")}
    files |= {f"extra-{name}": path for name, path in settings.extra_eval_tasks.items()}
    return {name: path for name, path in files.items() if path}


def weights_of(model: str) -> str:
    """What to load for a `model` setting: an earlier run stands for its final checkpoint."""
    run = RunFolder(Path(model))
    if not run.exists:
        if Path(model).is_absolute() and not Path(model).is_dir():
            raise InputError(f"there is no folder {model}. Check the path in 'model'.")
        return model
    if (final := run.checkpoints.final()) is None:
        raise InputError(f"the run in {model} has no checkpoint yet. Continue it with --resume.")
    return str(final)


def set_up(
    config: Config,
    weights: str,
    loop: BackgroundLoop,
    tools: ToolSource | None = None,
    reward: RewardFunction | None = None,
) -> Setup:
    """Read the tasks, replay their references and see that they fit the model."""
    factory = env_factory(config.env, tools)
    grader = Grader(config.reward, reward)

    async def prepare(tasks: dict[str, Task]) -> list[ReadyTask]:
        items, ready = list(tasks.items()), []
        for start in range(0, len(items), _CHECKED_AT_ONCE):
            batch = items[start : start + _CHECKED_AT_ONCE]
            jobs = [prepare_task(factory, task, place, config.env.timeout) for place, task in batch]
            for outcome in await asyncio.gather(*jobs, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome  # the first by line, whichever failed first in time
                require_solvable(outcome)
                ready.append(outcome)
        return ready

    files = {name: read_tasks(path) for name, path in task_files(config.env).items()}
    splits = {name: loop.submit(prepare(tasks)).result() for name, tasks in files.items()}
    table = "sft" if config.sft else "experts" if config.experts else None
    if table and not any(map(has_solution, splits["tasks"])):
        raise InputError(
            f"[{table}] needs reference calls that can be replayed, and {config.env.tasks} has "
            f"none. Give some tasks 'calls', or set {table}=false."
        )

    # Importing transformers takes seconds, so faults in the tasks are reported first.
    from sparring.engine import loading

    limits = config.rollout
    supported = loading.load_context_limit(weights) or limits.max_context_tokens
    limits = limits.model_copy(
        update={"max_context_tokens": min(supported, limits.max_context_tokens)}
    )
    tokenizer = loading.load_tokenizer(weights)
    template = ChatTemplate(tokenizer, config.chat, loading.load_stop_ids(weights))
    for tasks in splits.values():
        for ready in tasks:
            require_fit(ready, template, limits)
    arena = Arena(template, factory, limits, config.env.timeout)
    return Setup(config, splits, arena, grader, loop, tokenizer)
