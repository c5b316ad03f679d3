"""How long a user would wait for an episode."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sparring.envs.replay import ReadyTask
from sparring.errors import SparringError
from sparring.evaluation.playing import play_tasks
from sparring.evaluation.settings import EvalSettings
from sparring.rewards.scoring import Grader
from sparring.rewards.settings import RewardSettings
from sparring.rollout.player import Player
from sparring.seeds import shuffled


def latency(
    player: Player, tasks: Sequence[ReadyTask], settings: EvalSettings, seed: int
) -> dict[str, float] | None:
    """Seconds for tasks played one at a time, since in a batch each waits for all the others."""
    unjudged = replace(player, grader=Grader(RewardSettings()))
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
