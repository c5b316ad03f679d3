"""Plays evaluation tasks."""

from collections.abc import Sequence

from sparring.envs.decisions import decisions_of
from sparring.envs.replay import ReadyTask
from sparring.evaluation.prompting import play_reflecting, thinking
from sparring.evaluation.settings import EvalSettings
from sparring.rollout.player import Player
from sparring.rollout.referee import Attempt
from sparring.seeds import derive_seed
from sparring.types import Episode

_TASKS_PER_TOOL_ORDER = 8  # tasks that share an order also share its tokens


def play_tasks(
    player: Player,
    tasks: Sequence[ReadyTask],
    settings: EvalSettings,
    seed: int,
    most_orders: int | None = None,
) -> list[Episode]:
    """Play every task, with the same random draws at every stage so that scores pair up."""
    attempts = []
    per_order = max(_TASKS_PER_TOOL_ORDER, -(-len(tasks) // most_orders) if most_orders else 0)
    for index, ready in enumerate(tasks):
        order = derive_seed(seed, "eval tools", index // per_order)
        attempts += [
            Attempt(
                part,
                derive_seed(seed, "eval", part.task.id, sample),
                settings.temperature,
                order if settings.shuffle_tools else None,
                cascade=settings.mode == "cascade",
            )
            for part in decisions_of(ready)
            for sample in range(settings.samples)
        ]
    if settings.mode in ("react", "reflexion"):
        tries = settings.tries if settings.mode == "reflexion" else 1
        return play_reflecting(player, list(map(thinking, attempts)), tries)
    return player.play(attempts)
