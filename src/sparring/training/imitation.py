"""The supervised loss of whole examples, for the warm start and for methods that imitate."""

from collections.abc import Sequence

from sparring.envs.replay import PreparedTask
from sparring.objectives.sft import balanced_sft_terms, sft_terms
from sparring.prepare.setup import Setup
from sparring.rollout.reference import demonstrate
from sparring.segments import LossTerm


def imitation_terms(
    setup: Setup, examples: Sequence[PreparedTask], order: int | None, prose_weight: float
) -> list[LossTerm]:
    """The mean loss of the examples' replies, with the tools in the `order` of that seed."""
    template = setup.template
    segments = [one for ready in examples for one in demonstrate(template, ready, order).segments]
    if prose_weight == 1:
        return sft_terms(segments)
    calls = (template.call_format.start.search(template.decode(s.completion)) for s in segments)
    return balanced_sft_terms(segments, [1 if call else prose_weight for call in calls])
