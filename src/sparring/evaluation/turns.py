"""How the agent did turn by turn: calls, silences, unasked writes and invented values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from sparring.rewards.checks import calls_hold, wrote_unasked
from sparring.rewards.misses import misses_in
from sparring.types import Episode


def turn_scores(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Shares of turns, each None where no turn tests it. {} if no turn has reference calls."""
    turns = [(e, n, turn) for e in episodes for n, turn in enumerate(e.task.turns)]
    if all(turn.calls is None for *_, turn in turns):
        return {}
    played = [(episode, index) for episode, index, _ in turns if index < len(episode.turns)]

    def right(episode: Episode, index: int) -> bool:
        return index < len(episode.turns) and calls_hold(episode, index)

    marks = {
        "right_calls": [right(e, n) for e, n, turn in turns if turn.calls],
        "right_silences": [right(e, n) for e, n, turn in turns if turn.calls == []],
        "unasked_writes": [wrote_unasked(e, n) for e, n in played],
        "invented_values": [
            bool(e.turns[n].invented or e.turns[n].invented_arguments) for e, n in played
        ],
    }
    misses = Counter(miss.value for episode in episodes for miss in misses_in(episode))
    return {name: fmean(found) if found else None for name, found in marks.items()} | {
        "turns": {name: len(found) for name, found in marks.items()},
        "misses": dict(misses.most_common()),
    }


def as_conversations(episodes: Sequence[Episode]) -> list[Episode]:
    """Merge the episodes of a log's decisions into one a try, which succeeds only if all do."""
    tries: Counter[str] = Counter()
    parts: dict[tuple[str, int], list[Episode]] = {}
    for episode in episodes:
        tries[episode.task.id] += 1
        parts.setdefault((episode.task.conversation, tries[episode.task.id]), []).append(episode)
    return [
        replace(
            alike[0],
            task=alike[0].task.model_copy(update={"id": conversation}),
            success=all(episode.success for episode in alike),
            progress=fmean(episode.progress for episode in alike),
        )
        for (conversation, _), alike in parts.items()
    ]
