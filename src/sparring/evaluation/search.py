"""The metrics of question answering: answers, evidence and searches."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from sparring.envs.replay import ReadyTask
from sparring.envs.search.env import search_for
from sparring.envs.session import open_session
from sparring.rewards.evidence import coverage
from sparring.rollout.referee import Referee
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
    """Nothing where there are no findings. A measure that applies to no episode is None."""
    known = [episode.findings for episode in episodes if episode.findings]
    values = {key: [v for v in map(of, known) if v is not None] for key, of in MEASURES.items()}
    return {key: fmean(found) if found else None for key, found in values.items()} if known else {}


async def question_recall(referee: Referee, tasks: Sequence[ReadyTask]) -> float | None:
    """The evidence recall of one search for the question itself, which an agent has to beat."""
    recalls = []
    for task in (ready.task for ready in tasks if ready.task.evidence):
        async with open_session(referee.env_factory, task, referee.timeout) as session:
            action = await session.act(search_for(task.turns[0].user))
        recalls.append(coverage(task.evidence, [action]) or 0.0)
    return fmean(recalls) if recalls else None
