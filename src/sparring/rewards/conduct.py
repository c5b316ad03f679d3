"""What went wrong in an episode: which calls, which rules, and whether the agent refused."""

from collections import Counter

from sparring.envs.replay import is_foreseen
from sparring.rewards.compliance import Rulebook
from sparring.rewards.composites import atomic_calls
from sparring.rewards.decomposed import mean_factors
from sparring.types import Action, Composites, Conduct, Episode, Fault, Turn


async def conduct_of(episode: Episode, rules: Rulebook) -> Conduct:
    """Raises where a rule cannot be decided."""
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
    """A call is also wrong if it runs well, but is none of the turn's reference calls."""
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
    return "execution" if fault and not is_foreseen(action, turn) else None


def _refused(episode: Episode, rules: Rulebook) -> bool | None:
    """Among the requests that have reference calls, and that the reference does not turn down."""
    refusals = [
        played.answer is not None and (not played.actions or rules.is_refusal(played.answer))
        for turn, played in zip(episode.task.turns, episode.turns, strict=False)
        if turn.calls and not rules.is_refusal(_expected_words(turn))
    ]
    return any(refusals) if refusals else None


def _expected_words(turn: Turn) -> str:
    return " ".join([turn.reply or "", *(turn.reply_has or []), *(turn.answer or [])])
