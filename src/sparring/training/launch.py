"""Starts or resumes a run in its folder."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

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
from sparring.training.setup import set_up, weights_of
from sparring.training.supply import open_supply
from sparring.training.trackers import open_trackers, require_trackers
from sparring.training.world import build_world

if TYPE_CHECKING:
    from sparring.training.trainer import Trainer


@contextmanager
def launch(
    config: Config,
    run: RunFolder,
    observer: Observer,
    tools: ToolSource | None = None,
    reward: RewardFunction | None = None,
    *,
    resume: bool,
) -> Iterator["Trainer"]:
    """A trainer that holds the run's lock. Nothing is written until every check has passed."""
    started = time.monotonic()
    observer.begin("Loading")
    require_trackers(config.log)
    with BackgroundLoop() as loop:
        last = run.checkpoints.last()
        weights = str(last) if last else weights_of(config.model)
        world = build_world(config, loop, tools, reward)
        warnings = audit(world)
        setup = set_up(world, weights)
        for warning in warnings:
            observer.note(warning)

        from sparring.training.agent import LoadedAgent
        from sparring.training.preferences import Preferences
        from sparring.training.trainer import Trainer
        from sparring.training.warm_start import WarmStart

        # Replaying many trajectories takes a while, and is of no use once they are learnt.
        imitating = config.sft and run.checkpoints.state().sft_step < config.sft.steps
        warm_start = WarmStart(setup, config.sft) if config.sft and imitating else None
        preferences = Preferences(setup, config.dpo) if config.dpo else None
        guide = Guide(setup)
        with run.locked(resume=resume), reused_memory():
            last = run.checkpoints.last()  # another process may have added one before the lock
            agent = LoadedAgent(setup, str(last or weights), observer, resuming=last is not None)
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
                yield Trainer(
                    setup,
                    agent,
                    run,
                    observer,
                    started,
                    track,
                    guide,
                    curriculum,
                    warm_start,
                    preferences,
                )
