"""How long a user would wait for an episode."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sparring.envs.replay import PreparedTask
from sparring.errors import SparringError
from sparring.evaluation.playing import play_tasks
from sparring.evaluation.settings import EvalSettings
from sparring.rewards.scoring import Grader
from sparring.rollout.runner import RolloutRunner
from sparring.seeds import shuffled


def latency(
    runner: RolloutRunner, tasks: Sequence[PreparedTask], settings: EvalSettings, seed: int
) -> dict[str, float] | None:
    """The median and p90 seconds of episodes played singly, since a batch waits for its slowest."""
    unjudged = replace(runner, grader=Grader())
    once, seconds = settings.model_copy(update={"samples": 1, "shuffle_tools": False}), []
    for ready in shuffled(tasks, seed)[: settings.latency_tasks]:
        started = time.monotonic()
        with suppress(SparringError):  # a broken episode has no latency
            play_tasks(unjudged, [ready], once, seed)
            seconds.append(time.monotonic() - started)
    if not seconds:
        return None
    median, slow = np.percentile(seconds, [50, 90]).round(3).tolist()
    return {"median": median, "p90": slow, "tasks": len(seconds)}
