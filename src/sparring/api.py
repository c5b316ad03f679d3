"""The Python API: what each command does, with tools and rewards as objects if you like."""

import itertools
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sparring.engine.allocator import reused_memory
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError, suggest
from sparring.evaluation.scores import summarize
from sparring.recipes import recipe_files
from sparring.rewards.scoring import RewardFunction
from sparring.rewards.settings import FUNCTION_FROM_PYTHON
from sparring.rollout.loop import BackgroundLoop
from sparring.runs.folder import RunFolder
from sparring.training.config import Config
from sparring.training.config_files import read_config
from sparring.training.display import choose_observer
from sparring.training.records import record_inputs
from sparring.training.setup import set_up, weights_of

Source = str | os.PathLike[str] | Mapping[str, Any]
_DEMO = "demo"


def train(
    config: Source | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overrides: Mapping[str, Any] | None = None,
    tools: ToolSource | None = None,
    reward: RewardFunction | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Train, and return the run's summary.

    Args:
        config: A recipe's name, a TOML file or the same settings as a mapping. Without it, the
            run being resumed, or else the demo.
        out: The run folder. Without it, a new one under `runs/`, or the latest there on resuming.
        resume: Continue the run in `out`, if there is one.
        overrides: Settings by dotted key, such as `{"train.steps": 10}`.
        tools: A toolbox class, a module, a list of functions or an `Env` subclass.
        reward: A function of an `Episode`, sync or async.
        progress: Show progress on standard error.
    """
    started = time.monotonic()
    run = RunFolder(Path(out) if out else _default_folder(config, resume))
    run.require_usable(resume=resume)
    if config is None:
        config = run.config_file if run.exists else _DEMO
    settings = _settings(config, overrides, reward)
    with BackgroundLoop() as loop, choose_observer(progress) as observer:
        observer.begin("Loading")
        last = run.checkpoints.last()
        setup = set_up(
            settings, str(last) if last else weights_of(settings.model), loop, tools, reward
        )

        from sparring.training.agent import LoadedAgent
        from sparring.training.trainer import Trainer

        with run.locked(resume=resume), reused_memory():
            last = run.checkpoints.last()  # another process may have added one before the lock
            weights = str(last) if last else weights_of(settings.model)
            agent = LoadedAgent(setup, weights, observer, resuming=last is not None)
            record_inputs(run, setup)
            agent.introduce(observer)
            return Trainer(setup, agent, run, observer, started).train()


def check(
    config: Source,
    *,
    overrides: Mapping[str, Any] | None = None,
    tools: ToolSource | None = None,
    reward: RewardFunction | None = None,
) -> dict[str, Any]:
    """Raise InputError for anything that would stop `train` at its start, or return counts."""
    settings = _settings(config, overrides, reward)
    with BackgroundLoop() as loop:
        setup = set_up(settings, weights_of(settings.model), loop, tools, reward)
    splits = ("tasks", "validation_tasks", "eval_tasks")
    return {name: len(setup.splits.get(name, [])) for name in splits} | {
        "tools": sorted({tool.name for ready in setup.splits["tasks"] for tool in ready.tools}),
        "call_format": setup.arena.template.call_format.name,
    }


def evaluate(
    source: Source,
    *,
    overrides: Mapping[str, Any] | None = None,
    tools: ToolSource | None = None,
    reward: RewardFunction | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Score a run's final checkpoint, or a configuration's model, on the held-out tasks."""
    if not isinstance(source, Mapping) and RunFolder(Path(source)).exists:
        overrides = {"model": str(Path(source).absolute()), **(overrides or {})}
    settings = _settings(source, overrides, reward).model_copy(update={"sft": None})
    weights = weights_of(settings.model)
    with BackgroundLoop() as loop, choose_observer(progress) as observer:
        observer.begin("Loading")
        setup = set_up(settings, weights, loop, tools, reward)

        from sparring.training.agent import LoadedAgent

        with reused_memory():
            agent = LoadedAgent(setup, weights, observer)
            agent.introduce(observer)
            observer.begin("Evaluating")
            episodes = agent.evaluate(setup.eval_tasks)
    return summarize(episodes) | {"held_out": "eval_tasks" in setup.splits}


def _settings(
    source: Source, overrides: Mapping[str, Any] | None, reward: RewardFunction | None
) -> Config:
    overrides = dict(overrides or {})
    if reward is not None:
        overrides["reward.kind"] = FUNCTION_FROM_PYTHON
    return read_config(source if isinstance(source, Mapping) else _config_file(source), overrides)


def _config_file(source: str | os.PathLike[str]) -> Path:
    path, recipes = Path(source), recipe_files()
    if RunFolder(path).exists:
        return RunFolder(path).config_file
    if path.is_file() or path.suffix:
        return path
    if str(source) in recipes:
        return recipes[str(source)]
    raise InputError(
        f"'{source}' is not a recipe, a TOML file or a run. {suggest(str(source), recipes)}"
    )


def _default_folder(source: Source | None, resume: bool) -> Path:
    """The first free one of runs/NAME, runs/NAME-2 and so on; the one before it on resuming."""
    name = "run" if isinstance(source, Mapping) else Path(source or _DEMO).stem
    if resume and source and not isinstance(source, Mapping) and RunFolder(Path(source)).exists:
        return Path(source)
    latest = free = Path("runs", name)
    for number in itertools.count(2):
        if not free.exists():
            break
        latest, free = free, Path("runs", f"{name}-{number}")
    return latest if resume else free
