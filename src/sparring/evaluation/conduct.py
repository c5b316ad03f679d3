"""ToolRLA's metrics: completed tasks, wrong calls, violations and refusals."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from sparring.types import Episode


def conduct_scores(episodes: Sequence[Episode]) -> dict[str, Any]:
    """The metrics, or {} if no conduct was recorded. A share of nothing is 0."""
    known = [episode.conduct for episode in episodes if episode.conduct]
    if not known:
        return {}
    calls = sum(one.calls for one in known)
    errors = sum((Counter(one.call_errors) for one in known), Counter[str]())
    violations = Counter(rule for one in known for rule in one.violations)
    return {
        "tcr": fmean(episode.success for episode in episodes),
        "tier": errors.total() / max(1, calls),
        "vr": fmean(bool(one.violations) for one in known),
        "refusals": fmean([one.refused for one in known if one.refused is not None] or [0.0]),
        "calls": calls,
        "call_errors": dict(sorted(errors.items())),
        "violations": dict(sorted(violations.items())),
        "watched": {rule: fmean(one.watched[rule] for one in known) for rule in known[0].watched},
        "factors": {name: fmean(one.factors[name] for one in known) for name in known[0].factors},
    }
