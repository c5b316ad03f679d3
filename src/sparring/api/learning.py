"""Checking, training and scoring."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sparring.api.settings import (
    Overrides,
    PathLike,
    Source,
    settings_of,
    settings_to_play,
    with_reward,
)
from sparring.cluster.plan import plan_cluster
from sparring.commands.compare import Comparison
from sparring.commands.comparison import read_comparison
from sparring.commands.harvest import harvest as pick_hard_cases
from sparring.commands.synth import write_variants
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError
from sparring.evaluation.latency import latency
from sparring.evaluation.scores import assess
from sparring.launch.loading import open_playable
from sparring.launch.run import launch, prepare_run
from sparring.prepare.models import weights_of
from sparring.prepare.task_set import build_task_set
from sparring.progress import choose_observer
from sparring.rewards.reward import RewardFunction
from sparring.rollout.loop import BackgroundLoop
from sparring.runs.files import require_new_file
from sparring.runs.folder import RunFolder

_DEMO = "demo"


def train(
    config: Source | None = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    overrides: Overrides = None,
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
    run = RunFolder(Path(out) if out else _default_folder(config, resume))
    run.require_usable(resume=resume)
    if config is None:
        config = run.config_file if run.exists else _DEMO
    settings = settings_of(config, overrides, reward)
    with choose_observer(progress) as observer:
        return launch(settings, run, observer, tools, reward, resume=resume)


def check(
    config: Source,
    *,
    overrides: Overrides = None,
    tools: ToolSource | None = None,
    reward: RewardFunction | None = None,
    probe: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Raise InputError for anything that would stop `train`, or return counts and warnings.

    With `probe`, also rehearse the warm start and two steps.
    """
    settings = settings_of(config, overrides, reward)
    with BackgroundLoop() as loop, choose_observer(progress and probe) as observer:
        weights = weights_of(settings.model)
        setup = prepare_run(settings, weights, loop, tools, reward, dry=not probe)
        plan_cluster(setup, tools, reward)
        from sparring.commands.check import check_run

        return check_run(setup, weights, observer, probing=probe)


def evaluate(
    source: Source,
    *,
    benchmark: str | None = None,
    data: PathLike | None = None,
    categories: Sequence[str] = (),
    limit: int | None = None,
    out: PathLike | None = None,
    overrides: Overrides = None,
    tools: ToolSource | None = None,
    reward: RewardFunction | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Score a run's final checkpoint, or a configuration's model, on the held-out tasks.

    To score another model on them, override `model` with a hub id, a folder or a URL.

    With a `benchmark` ("api-bank", "acebench" or "bfcl"), score a run, a folder, a hub id or a URL
    on that instead: on `limit` tasks from each of its `categories`, whose files are in `data`. The
    answers go to the file `out`, and those that are there already are not asked for again.
    """
    if benchmark is not None:
        from sparring.benchmarks.running import choose_questions, run_benchmark

        overrides = dict(overrides or {})
        if isinstance(named := overrides.pop("model", source), Mapping):
            raise InputError("a benchmark takes a run, a folder, a hub id or a URL. Name one.")
        wanted = [categories] if isinstance(categories, str) else categories
        questions = choose_questions(benchmark, Path(data) if data else None, wanted, limit)
        with choose_observer(progress) as observer:
            answers = Path(out) if out else None
            return run_benchmark(benchmark, questions, str(named), overrides, answers, observer)
    if data or categories or out or limit is not None:
        raise InputError("--data, --category, --limit and --out need --benchmark. Name one.")
    settings = settings_to_play(source, overrides, reward)
    with BackgroundLoop() as loop, choose_observer(progress) as observer:
        observer.begin("Loading")
        task_set = build_task_set(settings, loop, tools, reward)
        with open_playable(task_set, observer) as model:
            observer.begin("Evaluating")
            score = assess(model.evaluate(task_set.eval_tasks))
            if task_set.grader.rules:
                tasks = model.advisor.advise(task_set.eval_tasks)
                score["latency"] = latency(model.runner, tasks, settings.eval, settings.seed)
        factory = task_set.episode_runner.env_factory
        score |= loop.submit(task_set.provider.baselines(factory, task_set.eval_tasks)).result()
    return score | {"held_out": "eval_tasks" in task_set.splits}


def compare(
    file: PathLike,
    *,
    out: PathLike | None = None,
    steps: int | None = None,
    variants: Sequence[str] = (),
    overrides: Overrides = None,
    tools: ToolSource | None = None,
    reward: RewardFunction | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Train each variant in a comparison file with each seed, and return the table.

    `steps` shortens every variant, and `variants` names the only ones to run. A comparison that
    is already in `out` is continued.
    """
    configs, start_seed = read_comparison(
        Path(file), with_reward(overrides, reward), steps, variants
    )
    name = Path(file).stem + ("" if steps is None else f"-{steps}-steps")
    with choose_observer(progress) as observer:
        folder = Path(out or Path("runs", name))
        return Comparison(configs, folder, observer, tools, reward, start_seed).run()


def synth(
    source: Source,
    out: PathLike,
    *,
    count: int | None = None,
    overrides: Overrides = None,
    tools: ToolSource | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Write verified variants of the training tasks to a new task file, and return the yield.

    Without `count`, one is tried for each task. `[curriculum]` names the author. Tasks without
    calls are solved by the configuration's model, or by a run's trained one. In search, the author
    writes a question for each task's answer and evidence.
    """
    if count is not None and count < 1:
        raise InputError(f"the count is {count}. Ask for at least one variant.")
    require_new_file(Path(out))
    # Only the checks decide what is a success, so the reward need not be at hand.
    overrides = {**(overrides or {}), "reward.kind": "progress"}
    config, own = settings_to_play(source, overrides, None), settings_of(source, overrides, None)
    with choose_observer(progress) as observer:
        return write_variants(config, own.curriculum, tools, Path(out), count, observer)


def harvest(*sources: PathLike, out: PathLike, long: int = 4) -> dict[str, Any]:
    """Write the failed, long and re-asked cases of runs and log files to a new task file.

    A turn is long with more than `long` calls.
    """
    if not sources:
        raise InputError("name at least one run or log file.")
    require_new_file(Path(out))
    return pick_hard_cases(list(map(Path, sources)), Path(out), long)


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
