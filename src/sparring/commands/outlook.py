"""What more data, more time or a teacher would change in a planned run."""

import math
from collections import Counter

from sparring.config.stages import SftSettings
from sparring.engine.pace import REFERENCE
from sparring.launch.planning import SFT_SHARE, uncut_steps
from sparring.launch.workload import Workload, count_examples, sample_examples
from sparring.prepare.setup import Setup
from sparring.rewards.evidence import actions_in
from sparring.rollout.reference import has_solution

_ENOUGH_USES, _ENOUGH_PASSES = 24, 3


def outlook(setup: Setup, weights: str) -> dict[str, str]:
    """A sentence for each of "data", "time" and "teacher"."""
    if not (sft := setup.config.sft):
        return {}
    passes = sft.steps * sft.batch_size / max(1, count_examples(setup, sft))
    return {
        "data": _data(setup, passes),
        "time": _time(setup, sft, weights),
        "teacher": _teacher(setup, sft),
    }


def _data(setup: Setup, passes: float) -> str:
    uses = Counter({tool.name: 0 for tool in setup.tools})
    for ready in sample_examples(setup):
        given = [call for turn in ready.task.turns for call in turn.calls or []]
        route = [action.call for action in actions_in(ready.reference or [])]  # as in a game
        uses.update({call.name for call in given or route if call})
    rarest, count = min(uses.items(), key=lambda pair: pair[1], default=("", _ENOUGH_USES))
    if count < _ENOUGH_USES:
        return f"it should help most with '{rarest}', which {count} of the examples call."
    if passes < _ENOUGH_PASSES:
        return f"it needs more time too, as the warm start makes only {passes:.1f} passes."
    return f"expect a small gain, as {count} or more examples call each tool."


def _time(setup: Setup, sft: SftSettings, weights: str) -> str:
    if (steps := uncut_steps(setup, sft)) <= sft.steps:
        return "the warm start has all its steps, so only RL could use it."
    load = Workload.of(setup, weights)
    seconds = steps * (load.grown(setup) if sft.grow else load).imitation_step(sft, REFERENCE)
    minutes = math.ceil(seconds / SFT_SHARE / 60)
    remedy = f"'minutes = {minutes}' allows" if sft.warmup else "leave out 'sft.steps' for up to"
    return f"the warm start takes {sft.steps} steps, and {remedy} all {steps}."


def _teacher(setup: Setup, sft: SftSettings) -> str:
    tasks = setup.splits["tasks"]
    if sft.teacher:
        return "it is asked once, before the warm start. Its time is not counted above."
    if unsolved := sum(not has_solution(ready) for ready in tasks):
        return f"it could solve some of the {unsolved} tasks that have no reference."
    if any(ready.task.log for ready in tasks):
        return "it would add wordings, which helps only if it makes the logged calls itself."
    return "every task has a reference, so it adds only wordings, as one of 'curriculum.authors'."
