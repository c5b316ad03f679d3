"""The metrics of question answering: answers, evidence and searches."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from sparring.types import Episode, Findings

MEASURES: dict[str, Callable[[Findings], float | None]] = {
    "evidence_recall": lambda one: one.evidence_recall,
    "bridge_recall": lambda one: one.bridge_recall,
    "answer_recall": lambda one: one.answer_recall,
    "em": lambda one: one.em,
    "em_yes_no": lambda one: one.em if one.yes_no else None,
    "em_open": lambda one: None if one.yes_no else one.em,
    "f1": lambda one: one.f1,
    "searches": lambda one: one.searches,
}


def search_scores(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Each measure's mean, or None if it applies to no episode. {} without any findings."""
    known = [episode.findings for episode in episodes if episode.findings]
    values = {key: [v for v in map(of, known) if v is not None] for key, of in MEASURES.items()}
    return {key: fmean(found) if found else None for key, found in values.items()} if known else {}
