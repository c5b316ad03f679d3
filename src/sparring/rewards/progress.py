"""The Progress Reward: the share of turns passed, with optional credit for single calls."""

from statistics import fmean

from sparring.rewards.checks import turn_passed, wrote_unasked
from sparring.rewards.composites import turn_calls
from sparring.types import Call, Episode

_FAILED_TURN_CEILING = 0.5  # so that no near miss rivals a pass
_FREE_TRIES = 2


def progress(episode: Episode) -> float:
    """The share of the task's turns that passed. Turns never reached count as failed."""
    return fmean(turn_passed(episode, index) for index in range(len(episode.task.turns)))


def call_credit(episode: Episode) -> float:
    """Partial credit for the right, or nearly right, calls of failed turns."""
    credit = 0.0
    for index, (turn, played) in enumerate(zip(episode.task.turns, episode.turns, strict=False)):
        if turn.calls and not turn_passed(episode, index) and not wrote_unasked(episode, index):
            wanted, made = turn_calls(episode, index)
            # A flood of calls dilutes the credit, but a second try must not: that would rank a
            # tidy wrong answer above a fumbled right one, and the agent would stop trying.
            spread = max(len(wanted), len(played.actions) / _FREE_TRIES)
            credit += _matched(wanted, made) / spread
    return _FAILED_TURN_CEILING * credit / len(episode.task.turns)


def unasked_penalty(episode: Episode) -> float:
    """Deduct one turn's reward for each turn that writes where the reference only speaks.

    Where calls are due, a stray write costs only the partial credit, or silence would beat trying.
    """
    turns = episode.task.turns
    wrote = [turns[n].calls == [] and wrote_unasked(episode, n) for n in range(len(episode.turns))]
    return -sum(wrote) / len(turns)


def _matched(reference: list[Call], made: list[Call]) -> float:
    """Pair calls one to one, the most alike first, and sum their likeness."""
    pairs = [(_likeness(a, b), i, j) for i, a in enumerate(reference) for j, b in enumerate(made)]
    total = 0.0
    while pairs:
        likeness, row, column = max(pairs, key=lambda pair: pair[0])
        total += likeness
        pairs = [pair for pair in pairs if pair[1] != row and pair[2] != column]
    return total


def _likeness(wanted: Call, made: Call) -> float:
    """Half for the tool, half for its arguments."""
    if wanted.name != made.name:
        return 0.0
    names = wanted.arguments.keys() | made.arguments.keys()
    right = sum(item in made.arguments.items() for item in wanted.arguments.items())
    return 0.5 + 0.5 * (right / len(names) if names else 1.0)
