"""The generator's and the scorer's loss. Axes: T a candidate's tokens, V the vocabulary."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from sparring.methods.skills.prompts import Written
from sparring.methods.skills.settings import SkillSettings
from sparring.segments import LossTerm, Segment


def generator_loss(logprobs_T: Tensor, utility: float, help_weight: float) -> Tensor:
    """Harm is suppressed more strongly than help is reinforced."""
    return -(help_weight * utility if utility > 0 else utility) * logprobs_T.mean()


def scorer_loss(teacher_TV: Tensor, student_TV: Tensor) -> Tensor:
    """The mean KL divergence from the teacher, which gets no gradient from it."""
    divergence = torch.nn.functional.kl_div
    return divergence(student_TV, teacher_TV.detach(), reduction="batchmean", log_target=True)


def skill_terms(
    candidates: Sequence[tuple[Written, float]], settings: SkillSettings
) -> list[LossTerm]:
    """Both losses, averaged over candidates with their utilities. One pass serves both."""
    scorer_weight = settings.scorer_weight * settings.scoring

    def generating(utility: float, logprobs_T: Tensor) -> Tensor:
        loss = generator_loss(logprobs_T, utility, settings.help_weight)
        return settings.generator_weight * loss / len(candidates)

    def both(utility: float, tokens: Sequence[int], *tables: Tensor) -> Tensor:
        logprobs_T = tables[0][range(len(tokens)), list(tokens)]
        scoring = scorer_weight * scorer_loss(*tables) / len(candidates)
        return generating(utility, logprobs_T) + scoring

    terms = []
    for written, utility in candidates:
        tokens = written.segment.completion
        if scorer_weight:
            segments = (written.segment, Segment(written.student, tokens))
            terms.append(LossTerm(segments, partial(both, utility, tokens), distributions=True))
        elif utility and settings.generator_weight:
            terms.append(LossTerm((written.segment,), partial(generating, utility)))
    return terms
