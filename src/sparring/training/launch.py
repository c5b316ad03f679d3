"""Starts or resumes a run in its folder, and takes it up again if a learner is lost."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from sparring.cluster.faults import LearnerLost
from sparring.engine.allocator import reused_memory
from sparring.envs.toolbox import ToolSource
from sparring.rewards.scoring import RewardFunction
from sparring.rollout.loop import BackgroundLoop
from sparring.runs.folder import RunFolder
from sparring.training.audit import audit
from sparring.training.config import Config
from sparring.training.curriculum import Curriculum
from sparring.training.guide import Guide
from sparring.training.observer import Observer
from sparring.training.records import record_inputs
from sparring.training.scaling import Cluster, ClusterPlan, cluster_settings
from sparring.training.setup import Setup, set_up, weights_of
from sparring.training.supply import open_supply
from sparring.training.trackers import open_trackers, require_trackers
from sparring.training.world import build_world

if TYPE_CHECKING:
    from sparring.training.trainer import Trainer


def launch(
    config: Config,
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
    require_trackers(config.log)

    def weights() -> str:
        return (
            str(last.absolute()) if (last := run.checkpoints.last()) else weights_of(config.model)
        )

    with BackgroundLoop() as loop, ExitStack() as stack:
        source, world = weights(), build_world(config, loop, tools, reward)
        warnings, setup = audit(world), set_up(world, source)
        for warning in warnings:
            observer.note(warning)
        start = _Start(setup, run, observer, started)
        settings = cluster_settings(config, observer.note)
        plan = ClusterPlan(settings, setup, tools, reward) if settings else None

        stack.enter_context(run.locked(resume=resume))
        stack.enter_context(reused_memory())
        cluster = stack.enter_context(plan.open(run, weights, observer.note)) if plan else None
        while True:
            began_at = run.checkpoints.last()  # another process may have added one before the lock
            try:
                with start.trainer(weights(), cluster) as trainer:
                    return trainer.warm_up() if only_warm_up else trainer.train()
            except LearnerLost as lost:
                if cluster is None:
                    raise
                if (last := run.checkpoints.last()) != began_at:
                    cluster.patience.renew()
                cluster.patience.bear(
                    str(lost), f"Going back to {last.name if last else 'the start'}"
                )
                start = _Start(setup, run, observer, time.monotonic())


class _Start:
    """Making one reads and checks what the stages train on."""

    def __init__(self, setup: Setup, run: RunFolder, observer: Observer, started: float) -> None:
        from sparring.training.preferences import Preferences
        from sparring.training.warm_start import WarmStart

        self._setup, self._run, self._observer, self._started = setup, run, observer, started
        config = setup.config
        # Replaying many trajectories takes a while, and is of no use once they are learnt.
        imitating = config.sft and run.checkpoints.state().sft_step < config.sft.steps
        self._warm_start = WarmStart(setup, config.sft) if config.sft and imitating else None
        self._preferences = Preferences(setup, config.dpo) if config.dpo else None
        self._guide = Guide(setup)

    @contextmanager
    def trainer(self, weights: str, cluster: Cluster | None) -> Iterator["Trainer"]:
        """With the model loaded, and the authors and trackers at work."""
        from sparring.training.agent import LoadedAgent
        from sparring.training.trainer import Trainer

        setup, config, run, observer = self._setup, self._setup.config, self._run, self._observer
        resuming, engine = run.checkpoints.last() is not None, cluster.engine if cluster else None
        agent = LoadedAgent(setup, weights, observer, resuming=resuming, cluster=engine)
        record_inputs(run, setup)
        agent.introduce(observer)
        with ExitStack() as stack:
            curriculum = None
            if config.curriculum:
                replies, note = run.journal.folder / "replies", observer.note
                supply = open_supply(
                    setup, config.curriculum, replies, lambda: agent.engine.sampler, note
                )
                curriculum = Curriculum(setup, stack.enter_context(supply), run, note)
            track = stack.enter_context(open_trackers(config.log, run))
            stages = self._guide, curriculum, self._warm_start, self._preferences
            yield Trainer(setup, agent, run, observer, self._started, track, *stages, cluster)
