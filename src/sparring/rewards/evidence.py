"""DAVID-GRPO's reward: w * the share of the evidence that was found + (1 - w) * exact match."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from statistics import fmean

from sparring.rewards.answers import YES_NO, answer_words, exact_match, f1
from sparring.rewards.checks import turn_passed
from sparring.rewards.matching import answer_matches, stated_answer
from sparring.rewards.settings import RewardSettings
from sparring.types import Action, Episode, Findings, PlayedTurn


def actions_in(turns: Iterable[PlayedTurn]) -> list[Action]:
    return [action for turn in turns for action in turn.actions]


def coverage(evidence: Collection[str] | None, actions: Iterable[Action]) -> float | None:
    """The share of the evidence among the results' document ids. The agent's text is ignored."""
    found = {name for action in actions for name in action.result.documents}
    return fmean(name in found for name in set(evidence)) if evidence else None


def findings_of(episode: Episode) -> Findings:
    """Compute EM, F1 and evidence recall. A turn scores only if its other checks hold too."""
    task, actions = episode.task, actions_in(episode.turns)
    unasked = [turn.model_copy(update={"answer": None}) for turn in task.turns]
    otherwise = replace(episode, task=task.model_copy(update={"turns": unasked}))
    scores = []
    for index, turn in enumerate(task.turns):
        if not (passed := turn_passed(otherwise, index)) or not turn.answer:
            scores.append((float(passed), float(passed)))
        else:
            given = stated_answer(episode.turns[index].answer or "")
            is_right = (exact_match if task.squad_match else answer_matches)(given, turn.answer)
            scores.append((float(is_right), max(float(is_right), f1(given, turn.answer))))
    holders = task.answer_evidence
    searches = (action.call for action in actions if not action.result.fault)
    return Findings(
        em=fmean(em for em, _ in scores),
        f1=fmean(overlap for _, overlap in scores),
        evidence_recall=coverage(task.evidence, actions),
        bridge_recall=coverage(holders and set(task.evidence or []) - set(holders), actions),
        answer_recall=coverage(holders, actions),
        searches=len({tuple(answer_words(call.key)) for call in searches if call}),
        yes_no=any(answer_words(one) in YES_NO for one in task.turns[-1].answer or []),
    )


def evidence_reward(episode: Episode, settings: RewardSettings) -> dict[str, float]:
    """The weighted parts. A task without evidence is paid for its answer alone."""
    weight, found = settings.evidence_weight, episode.findings or findings_of(episode)
    if found.evidence_recall is None or not weight:
        return {"answer": found.em}
    share = _per_document(episode) if settings.per_document else found.evidence_recall
    if not episode.turns or episode.turns[-1].answer is None:
        share = 0.0  # or searching on for ever would pay better than a likely wrong answer
    return {"evidence": weight * share, "answer": (1 - weight) * found.em}


def _per_document(episode: Episode) -> float:
    """After StepSearch: a search earns 1 for new evidence, less the share of its hits seen before.

    It is the mean over searches, so one good search earns as much as finding everything.
    """
    evidence, seen, earned = set(episode.task.evidence or []), set[str](), []
    for action in actions_in(episode.turns):
        hits = set(action.result.documents)
        earned.append(len(hits - seen) / len(hits) if (hits - seen) & evidence else 0.0)
        seen |= hits
    return fmean(earned or [0.0])
