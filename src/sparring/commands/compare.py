"""Runs a comparison's jobs one at a time, each warm start and untrained score only once."""

import gc
import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from sparring.commands.table import tabulate
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError
from sparring.evaluation.latency import latency
from sparring.launch.loading import open_playable
from sparring.launch.records import continued, require_same_settings
from sparring.launch.registry import METHODS, FullConfig, make_methods, read_result
from sparring.launch.report import write_report
from sparring.launch.run import launch, prepare_run
from sparring.prepare.models import weights_of
from sparring.prepare.task_set import build_task_set, make_grader
from sparring.progress import Observer
from sparring.rewards.reward import RewardFunction
from sparring.rewards.settings import RewardSettings
from sparring.rollout.loop import BackgroundLoop
from sparring.runs.checkpoints import step_name
from sparring.runs.episodes import read_episodes, write_episodes
from sparring.runs.files import PARTIAL, write_json, writing
from sparring.runs.folder import RunFolder
from sparring.settings import with_values
from sparring.training.interrupts import Interrupted

RESULT_FILE = "comparison.json"
_WARM_STARTS = "warm.starts"  # no variant can have this name
_Scored = Sequence[tuple[FullConfig, RunFolder]]  # runs, by what their untrained scores depend on


@dataclass(frozen=True)
class Comparison:
    """Called again with the same folder, `run` goes on where it stopped."""

    variants: Mapping[str, Sequence[FullConfig]]
    folder: Path
    observer: Observer
    tools: ToolSource | None
    reward: RewardFunction | None
    warm_start_seed: int | None = None

    def run(self) -> dict[str, Any]:
        """Train what is missing, and return the table."""
        runs = {
            name: [RunFolder(self.folder / name / f"seed-{config.seed}") for config in configs]
            for name, configs in self.variants.items()
        }
        if self.folder.is_file() or RunFolder(self.folder).exists:
            raise InputError(f"{self.folder} holds something else. Choose another --out.")
        replayed: list[object] = []  # trajectories take long, and most variants share them
        by_variant = [self._checked(self.variants[name], runs[name], replayed) for name in runs]
        # Seed by seed, so that a comparison that is stopped early already has every variant.
        jobs = [job for same_seed in zip(*by_variant, strict=True) for job in same_seed]
        starts = [_start_of(config, self.warm_start_seed) for config, _ in jobs]
        scored = [(_untrained(config), run) for config, run in jobs]
        try:
            for number, ((config, run), start) in enumerate(zip(jobs, starts, strict=True), 1):
                if _is_finished(run, config):
                    continue
                self.observer.note(f"Run {number} of {len(jobs)}: {run.path}")
                shares = starts.count(start) > 1 or start.seed != config.seed
                if not run.path.exists() and (twin := _without_dpo(config, jobs)):
                    _go_on_from(twin, run)
                elif not run.path.exists() and shares:
                    self._begin_from(start, config, run, scored)
                else:
                    self._lend_untrained(config, run, scored)
                self._train(config, run)
        except Interrupted:
            raise Interrupted("Stopped and saved. The same command continues.") from None
        result: dict[str, Any] = {"folder": str(self.folder)} | tabulate(runs)
        if len({config.eval.mode for config, _ in jobs}) > 1:
            for row in result["variants"]:
                row["latency"] = self._latency(runs[row["name"]][0])
        write_json(self.folder / RESULT_FILE, result)
        write_report([run for same in runs.values() for run in same], self.folder / "report.html")
        return result

    def _train(self, config: FullConfig, run: RunFolder, *, only_warm_up: bool = False) -> None:
        given = self.observer, self.tools, self.reward
        launch(config, run, *given, resume=True, only_warm_up=only_warm_up)
        gc.collect()  # or the next model would be loaded beside this one

    def _latency(self, run: RunFolder) -> dict[str, float] | None:
        """Variants are timed one straight after another, since a machine's speed drifts."""
        config = read_result(run, {}).for_playing()
        with BackgroundLoop() as loop:
            task_set = build_task_set(config, loop, self.tools, self.reward)
            with open_playable(task_set, self.observer) as model:
                self.observer.begin(f"Timing {run.path}")
                tasks = model.advisor.advise(task_set.eval_tasks)
                return latency(model.runner, tasks, config.eval, config.seed)

    def _checked(
        self, configs: Sequence[FullConfig], runs: Sequence[RunFolder], replayed: list[object]
    ) -> list[tuple[FullConfig, RunFolder]]:
        """A variant's jobs, with fitted settings. Its mistakes show before anything trains."""
        for config, run in zip(configs, runs, strict=True):
            run.require_usable(resume=True)
            if run.exists:
                require_same_settings(run, continued(run, config))
        from sparring.launch.planning import with_rates
        from sparring.training.stages import Stages

        first = continued(runs[0], configs[0])
        with BackgroundLoop() as loop:
            weights, imitated = weights_of(first.model), (first.sft, first.env)
            setup = with_rates(prepare_run(first, weights, loop, self.tools, self.reward), weights)
            Stages(setup, make_methods(setup), imitating=imitated not in replayed)
            replayed.append(imitated)
        seeds = (
            with_values(cast(FullConfig, setup.config), {"seed": config.seed}) for config in configs
        )
        return list(zip(seeds, runs, strict=True))

    def _begin_from(
        self, start: FullConfig, config: FullConfig, run: RunFolder, scored: _Scored
    ) -> None:
        """Give a new run the checkpoint and the evaluations that it would have made itself."""
        name = hashlib.sha256(start.model_dump_json(exclude={"cluster"}).encode()).hexdigest()[:12]
        shared = RunFolder(self.folder / _WARM_STARTS / name)
        checkpoint = shared.checkpoints.folder / step_name(0)
        if not checkpoint.exists():
            own = start.model_copy(update={"reward": config.reward})
            self._lend_untrained(own, shared, scored)
            self._train(own, shared, only_warm_up=True)
        with _prepared(run) as partial:
            target = partial.checkpoints.folder / checkpoint.name
            shutil.copytree(checkpoint, target, copy_function=_link)
            self._copy_evaluations(shared.episode_files("eval-*"), config, partial)

    def _lend_untrained(self, config: FullConfig, run: RunFolder, scored: _Scored) -> None:
        """Give a new run the untrained model's episodes, if another has played the same."""
        own = _untrained(config)
        played = (other.episode_file("eval-base") for key, other in scored if key == own)
        if not run.path.exists() and (path := next(filter(Path.exists, played), None)):
            with _prepared(run) as partial:
                self._copy_evaluations([path], config, partial)

    def _copy_evaluations(self, paths: Sequence[Path], config: FullConfig, run: RunFolder) -> None:
        with BackgroundLoop() as loop:
            for path in paths:
                episodes = read_episodes(path)
                if _can_score_again(config):  # the variant's reward may differ
                    loop.submit(make_grader(config, loop, self.reward).grade_all(episodes)).result()
                write_episodes(run.episode_folder / path.name, [[e] for e in episodes])


@contextmanager
def _prepared(run: RunFolder) -> Iterator[RunFolder]:
    """A folder that becomes the run's once it is whole."""
    partial = RunFolder(run.path.with_name(run.path.name + PARTIAL))
    shutil.rmtree(partial.path, ignore_errors=True)
    with writing(run.path), partial.locked(resume=False):
        yield partial
    partial.path.rename(run.path)


def _without_dpo(
    config: FullConfig, jobs: Sequence[tuple[FullConfig, RunFolder]]
) -> RunFolder | None:
    """A finished run that differs only in stopping before DPO."""
    earlier = config.model_copy(update={"dpo": None})
    twins = (run for other, run in jobs if config.dpo and other == earlier)
    return next((run for run in twins if _is_finished(run, config)), None)


def _is_finished(run: RunFolder, config: FullConfig) -> bool:
    summary = run.summary() or {}
    return summary.get("planned_steps", summary.get("steps")) == config.train.steps


def _go_on_from(twin: RunFolder, run: RunFolder) -> None:
    with _prepared(run) as partial:
        shutil.copyfile(twin.metrics_file, partial.metrics_file)
        if twin.has_private:
            partial.keep_private()
        places = {twin.checkpoints.folder: partial.path, twin.episode_folder: partial.path}
        places |= {twin.private / name: partial.private for name in METHODS}
        for folder, place in places.items():
            if folder.exists():
                shutil.copytree(folder, place / folder.name, copy_function=_link)


def _start_of(config: FullConfig, seed: int | None) -> FullConfig:
    """The configuration of a run's warm start alone."""
    start = with_values(config.for_warm_start(), {"seed": config.seed if seed is None else seed})
    return with_values(start, {"reward": RewardSettings()}) if _can_score_again(config) else start


def _untrained(config: FullConfig) -> FullConfig:
    """What the untrained model's evaluation depends on. A greedy one draws nothing."""
    draws = config.eval.temperature or config.eval.shuffle_tools or config.user or config.judge
    return _start_of(config, None if draws else 0).model_copy(update={"sft": None, "train": None})


def _can_score_again(config: FullConfig) -> bool:
    """Whether stored episodes can get another reward: redacted or judged ones cannot."""
    return not config.env.redact and not config.judge


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)  # these files are replaced, never changed
    except OSError:
        shutil.copyfile(source, target)
