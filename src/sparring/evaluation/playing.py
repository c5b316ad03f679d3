"""Plays evaluation tasks."""

from collections.abc import Sequence

from sparring.envs.decisions import decisions_of
from sparring.envs.replay import PreparedTask
from sparring.evaluation.prompting import play_reflecting
from sparring.evaluation.settings import EvalSettings
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.runner import RolloutRunner
from sparring.seeds import derive_seed
from sparring.types import Episode

_TASKS_PER_TOOL_ORDER = 8  # tasks that share an order also share its tokens


def play_tasks(
    runner: RolloutRunner,
    tasks: Sequence[PreparedTask],
    settings: EvalSettings,
    seed: int,
    most_orders: int | None = None,
) -> list[Episode]:
    """Play every task, with the same random draws at every stage so that scores pair up."""
    requests = []
    per_order = max(_TASKS_PER_TOOL_ORDER, -(-len(tasks) // most_orders) if most_orders else 0)
    for index, ready in enumerate(tasks):
        order = derive_seed(seed, "eval tools", index // per_order)
        requests += [
            RolloutRequest(
                part,
                derive_seed(seed, "eval", part.task.id, sample),
                settings.temperature,
                order if settings.shuffle_tools else None,
                constrained=True,
                cascade=settings.mode == "cascade",
            )
            for part in decisions_of(ready)
            for sample in range(settings.samples)
        ]
    if settings.mode in ("react", "reflexion"):
        tries = settings.tries if settings.mode == "reflexion" else 1
        return play_reflecting(runner, requests, tries)
    return runner.play(requests)
