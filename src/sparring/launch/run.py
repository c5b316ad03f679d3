"""Starts or resumes a run in its folder, and takes it up again if a learner is lost."""

import time
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from sparring.cluster.plan import Cluster, cluster_settings, plan_cluster
from sparring.engine.allocator import reused_memory
from sparring.envs.toolbox import ToolSource
from sparring.errors import LearnerLost
from sparring.launch.loading import load_on_backend
from sparring.launch.records import continued, record_inputs, require_same_settings
from sparring.launch.registry import FullConfig, make_advisor, make_methods
from sparring.launch.report import refresh_report
from sparring.prepare.audit import audit
from sparring.prepare.models import weights_of
from sparring.prepare.setup import Setup, set_up
from sparring.prepare.task_set import build_task_set
from sparring.progress import Observer
from sparring.rewards.reward import RewardFunction
from sparring.rollout.loop import BackgroundLoop
from sparring.runs.files import write_json
from sparring.runs.folder import RunFolder
from sparring.training.model import LoadedModel
from sparring.training.trackers import open_trackers, require_trackers

if TYPE_CHECKING:
    from sparring.training.stages import Stages


def prepare_run(
    config: FullConfig,
    weights: str,
    loop: BackgroundLoop,
    tools: ToolSource | None,
    reward: RewardFunction | None,
    *,
    dry: bool = False,
) -> Setup:
    """Check all that needs no weights, and fit the steps. The caller shows its `warnings`."""
    require_trackers(config.log)
    task_set = build_task_set(config, loop, tools, reward, dry=dry)
    make_advisor(config, weights)  # which reads its files
    warnings, setup = audit(task_set), set_up(task_set, weights)
    from sparring.launch.planning import planned

    setup = planned(setup, weights)
    warnings += [*setup.warnings, *cast(FullConfig, setup.config).warnings()]
    on_cluster = cluster_settings(config, warnings.append) is not None
    return replace(
        setup, warnings=warnings, on_cluster=on_cluster, is_dry=dry and not config.env.sandbox
    )


def launch(
    config: FullConfig,
    run: RunFolder,
    observer: Observer,
    tools: ToolSource | None = None,
    reward: RewardFunction | None = None,
    *,
    resume: bool,
    only_warm_up: bool = False,
) -> dict[str, Any]:
    """Train, and return the summary. Nothing is written until every check has passed."""
    started = time.monotonic()
    observer.begin("Loading")

    def weights() -> str:
        last = run.checkpoints.last()
        return str(last.absolute()) if last else weights_of(config.model)

    def remaining_stages() -> "Stages":
        return Stages(setup, make_methods(setup), imitating=run.checkpoints.state().step is None)

    with BackgroundLoop() as loop, ExitStack() as stack:
        setup = prepare_run(continued(run, config), source := weights(), loop, tools, reward)
        for warning in setup.warnings:
            observer.note(warning)
        from sparring.launch.planning import with_rates
        from sparring.training.stages import Stages

        setup = with_rates(setup, source)
        stages, plan = remaining_stages(), plan_cluster(setup, tools, reward)
        stack.enter_context(run.locked(resume=resume))
        if run.exists:
            require_same_settings(run, setup.config)
        stack.enter_context(reused_memory())
        cluster = stack.enter_context(plan.open(run, weights, observer.note)) if plan else None
        while True:
            last = run.checkpoints.last()  # another process may have added one before the lock
            try:
                model = load_on_backend(
                    setup, weights(), observer, resuming=bool(last), cluster=cluster
                )
                record_inputs(run, setup, tools)
                return _train(model, stages, run, observer, started, cluster, only_warm_up)
            except LearnerLost as lost:
                if cluster is None:
                    raise
                cluster.recover(lost, last, run.checkpoints.last())
                stages, started = remaining_stages(), time.monotonic()


def _train(
    model: LoadedModel,
    stages: "Stages",
    run: RunFolder,
    observer: Observer,
    started: float,
    cluster: Cluster | None,
    only_warm_up: bool,
) -> dict[str, Any]:
    from sparring.cluster.step import ClusterStep
    from sparring.training.step import GRPOStep
    from sparring.training.trainer import Trainer

    with ExitStack() as stack:
        for method in stages.methods:
            stack.enter_context(closing(method)).attach(model, run, observer.note)
        track = stack.enter_context(open_trackers(model.config.log, run))
        step = partial(ClusterStep, cluster, observer.note) if cluster else GRPOStep
        report = partial(refresh_report, run, stages.methods)
        trainer = Trainer(model, stages, run, observer, track, started, step, report)
        if only_warm_up:
            return trainer.warm_up()
        summary = trainer.train()
    if cluster:
        summary["cluster"] = {"peak_memory_mb": cluster.engine.peak_memory_mb}
    write_json(run.summary_file, summary)
    report()
    return summary
