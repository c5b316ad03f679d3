"""ToolRLA's reward: format + name * coverage * accuracy + efficiency + compliance.

Each turn is scored alone, and the episode gets the mean. Turns never reached score 0.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from sparring.rewards.checks import outcome_holds
from sparring.rewards.composites import turn_calls
from sparring.rewards.settings import RewardSettings
from sparring.types import Call, Episode, Fault

_FACTORS = ("name", "coverage", "accuracy")


def decomposed(episode: Episode, settings: RewardSettings) -> dict[str, float]:
    """The weighted terms of an episode whose conduct is known."""
    # Refusing must cost something, or tacking a refusal on to every answer would be safest.
    willing = settings.wrong_outcome if episode.conduct and episode.conduct.refused else 1.0
    terms = {
        "format": _over_turns(episode, _format),
        "correctness": willing * correctness(episode, settings),
        "efficiency": _over_turns(episode, _efficiency),
        "compliance": -1.0 if episode.conduct and episode.conduct.violations else 0.0,
    }
    return {name: weight * terms[name] for name, weight in settings.weights if weight}


def correctness(episode: Episode, settings: RewardSettings | None = None) -> float:
    """The correctness term, from 0 to 1. Without settings, the factors' plain product."""
    chosen = settings or RewardSettings()

    def of_turn(episode: Episode, index: int) -> float:
        turn, found = episode.task.turns[index], _factors(episode, index)
        factors = [found[name] for name in set(chosen.factors)]
        score = fmean(factors) if chosen.additive else math.prod(sorted(factors))
        played = episode.turns[index]
        is_checked = turn.checks_words or turn.expect or played.invented or played.unreported
        if not is_checked or outcome_holds(episode, index):
            return score
        # Right calls alone must not earn it all. With none to make, the outcome is all there is.
        return score * chosen.wrong_outcome if turn.calls else 0.0

    return _over_turns(episode, of_turn)


def mean_factors(episode: Episode) -> dict[str, float]:
    """Each factor of correctness, averaged over the task's turns."""
    found = [_factors(episode, index) for index in range(len(episode.turns))]
    return {name: sum(one[name] for one in found) / len(episode.task.turns) for name in _FACTORS}


def _over_turns(episode: Episode, score: Callable[[Episode, int], float]) -> float:
    total = sum(score(episode, index) for index in range(len(episode.turns)))
    return total / len(episode.task.turns)


def _format(episode: Episode, index: int) -> float:
    played = episode.turns[index]
    is_closed = bool(played.answer) or played.is_over
    is_readable = all(action.call for action in played.actions)
    return float(is_closed and is_readable and not played.invented)


def _efficiency(episode: Episode, index: int) -> float:
    reference, actions = episode.task.turns[index].calls, episode.turns[index].actions
    if episode.turns[index].invented:  # or a made-up answer would beat another try
        return 0.0
    if reference is None:  # no count to aim at
        return float(outcome_holds(episode, index))
    if not reference:
        return float(not actions)
    # A repeat is always a waste, or an agent that is a call short would learn to pad.
    wanted = Counter(call.key for call in reference)
    made = Counter(action.call.key for action in actions if action.call)
    repeats = sum(max(0, count - max(1, wanted[key])) for key, count in made.items())
    missed_by = abs(len(actions) - repeats - len(reference)) + repeats
    return max(0.0, 1 - missed_by / len(reference))


def _factors(episode: Episode, index: int) -> dict[str, float]:
    reference, actions = episode.task.turns[index].calls, episode.turns[index].actions
    if reference == []:
        return dict.fromkeys(_FACTORS, float(not actions))
    name = float(all(action.result.fault != Fault.UNKNOWN_TOOL for action in actions))
    if reference is None:
        return {"name": name, "coverage": 1.0, "accuracy": 1.0}
    wanted, made = turn_calls(episode, index)
    required = {call.name for call in wanted}
    coverage = len(required & {call.name for call in made}) / len(required)
    return {"name": name, "coverage": coverage, "accuracy": _accuracy(wanted, made)}


def _accuracy(wanted: Sequence[Call], made: Sequence[Call]) -> float:
    """Right arguments over all argument names, in the best pairing of calls to the same tool."""
    pairs = [
        pair
        for name in {call.name for call in wanted} & {call.name for call in made}
        for pair in _paired(*([c for c in calls if c.name == name] for calls in (wanted, made)))
    ]
    if not pairs:
        return 0.0
    names = sum(_names(*pair) for pair in pairs)
    return sum(_right(*pair) for pair in pairs) / names if names else 1.0


def _paired(wanted: Sequence[Call], made: Sequence[Call]) -> list[tuple[Call, Call]]:
    if len(wanted) == len(made) == 1:
        return [(wanted[0], made[0])]
    from scipy.optimize import linear_sum_assignment

    # Among pairings with as many right arguments, the one with the fewest names wins.
    scale = 1 + sum(len(call.arguments) for call in (*wanted, *made))
    worth = [[scale * _right(a, b) - _names(a, b) for b in made] for a in wanted]
    rows, columns = linear_sum_assignment(worth, maximize=True)
    return [(wanted[int(a)], made[int(b)]) for a, b in zip(rows, columns, strict=True)]


def _right(wanted: Call, made: Call) -> int:
    return sum(item in made.arguments.items() for item in wanted.arguments.items())


def _names(wanted: Call, made: Call) -> int:
    return len(wanted.arguments.keys() | made.arguments.keys())
