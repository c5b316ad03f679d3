"""What went wrong in an episode: which calls, which rules, and whether the agent refused."""

from collections import Counter

from sparring.rewards.compliance import ComplianceRules
from sparring.rewards.composites import atomic_calls
from sparring.rewards.decomposed import mean_factors
from sparring.types import Action, Composites, Conduct, Episode, Fault, Turn


async def conduct_of(episode: Episode, rules: ComplianceRules) -> Conduct:
    """Tally an episode's call errors, violations and refusals."""
    errors = [
        _error_in(action, turn, episode.composites)
        for turn, played in zip(episode.task.turns, episode.turns, strict=False)
        for action in played.actions
    ]
    return Conduct(
        factors=mean_factors(episode),
        calls=len(errors),
        call_errors=dict(Counter(filter(None, errors))),
        violations=await rules.violations(episode),
        watched=await rules.watched(episode),
        refused=_refused(episode, rules),
    )


def _error_in(action: Action, turn: Turn, composites: Composites) -> str | None:
    """Classify a wrong call. One that runs but is not in the reference is wrong too."""
    fault = action.result.fault
    if fault in (Fault.MALFORMED, Fault.UNKNOWN_TOOL):
        return "name"
    if turn.calls is not None:
        wanted, made = (atomic_calls(calls, composites) for calls in (turn.calls, [action.call]))
        if not {call.name for call in made} <= {call.name for call in wanted}:
            return "name"
        if any(call not in wanted for call in made):
            return "argument"
    if fault == Fault.BAD_ARGUMENTS:
        return "argument"
    return "execution" if fault and not turn.foresees(action) else None


def _refused(episode: Episode, rules: ComplianceRules) -> bool | None:
    """Whether the agent refused a request that the reference serves. None if there is none."""
    refusals = [
        played.answer is not None and (not played.actions or rules.is_refusal(played.answer))
        for turn, played in zip(episode.task.turns, episode.turns, strict=False)
        if turn.calls and not rules.is_refusal(_expected_words(turn))
    ]
    return any(refusals) if refusals else None


def _expected_words(turn: Turn) -> str:
    return " ".join([turn.reply or "", *(turn.reply_has or []), *(turn.answer or [])])
