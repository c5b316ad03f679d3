"""What a probe's rollouts say about the tasks, and whether the curriculum would help."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sparring.envs.decisions import count_decisions
from sparring.methods.curriculum.pool import Zone, zone
from sparring.methods.curriculum.queue import obstacle_to_synthesis
from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.prepare.setup import Setup
from sparring.types import Group

_VISITS_THAT_WEAR_OUT = 4
_ENOUGH_SEEDS = 0.1  # as a share of the tasks


def forecast(setup: Setup, settings: CurriculumSettings, groups: Sequence[Group]) -> dict[str, Any]:
    """The share of the groups in each zone, and the verdict with its reason."""
    zones = Counter(zone(group.progress or [0.0], settings) for group in groups)
    shares, train = {one.value: zones[one] / len(groups) for one in Zone}, setup.config.train
    visits = train.steps * train.tasks_per_step / count_decisions(setup.splits["tasks"])
    if setup.provider.in_place:
        helps = _ENOUGH_SEEDS <= shares["boundary"] <= 0.5
        why = f"it returns to boundary tasks, and {shares['boundary']:.0%} of the draws are those"
    elif obstacle := obstacle_to_synthesis(setup):
        helps, why = False, obstacle
    elif visits < _VISITS_THAT_WEAR_OUT:
        helps, why = False, f"the run draws each task only {visits:.1f} times, and wears none out"
    elif shares["boundary"] >= _ENOUGH_SEEDS:
        helps, why = True, f"the run draws each task {visits:.0f} times, and some can seed new ones"
    elif shares["hard"] > shares["mastered"]:
        helps, why = False, "the tasks are too hard to seed new ones, until a warm start eases them"
    else:
        helps, why = False, "the tasks are mastered and seed none, unless 'random_seeds' is set"
    return shares | {"curriculum": {"helps": helps, "because": why}}
