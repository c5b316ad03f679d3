"""Compares the fast path with the plain one on the accelerator at hand, before it is trusted."""

from collections.abc import Iterator

import torch
from torch import Tensor

from sparring.engine.learner import Learner
from sparring.engine.plain_scorer import PlainScorer
from sparring.engine.policy import Policy
from sparring.engine.terms import Scorer, Term
from sparring.engine.tree_scorer import TreeScorer
from sparring.errors import describe
from sparring.types import Segment

# A trunk and two subtrees, each long enough to fill a block of the sparse kernel.
_TRUNK = tuple(3 + index % 7 for index in range(140))
_PROBES = [Segment((*_TRUNK, first), tuple(range(first, first + 70))) for first in (3, 4, 5, 6)]
_CAPACITY = 170
_SMALL = 2**18
_TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.15}  # relative; a wrong mask gives about 1


def disagreement(policy: Policy) -> str | None:
    """How the tree's gradient fails to be the plain path's, or None if it is."""
    expected = _gradient_sample(policy, PlainScorer(policy, 1))
    try:
        found = _gradient_sample(policy, TreeScorer(policy, _CAPACITY))
    except Exception as error:  # compilers and drivers raise all sorts
        return f"failed its self-test ({describe(error):.120})"
    finally:
        policy.model.zero_grad()
    error_size = float((found - expected).norm() / expected.norm())
    if not error_size < _TOLERANCE[policy.dtype]:
        return f"gave a gradient {error_size:.0%} off in its self-test"
    return None


def _gradient_sample(policy: Policy, scorer: Scorer) -> Tensor:
    """Of the small weights, which every layer has. A worker or a shard has no room for all."""
    trained = [weight for weight in policy.model.parameters() if weight.requires_grad]
    most = max(_SMALL, min(weight.numel() for weight in trained))
    try:
        for weight in trained:
            weight.requires_grad_(weight.numel() <= most)
        Learner(policy, scorer).backward([Term((segment,), torch.mean) for segment in _PROBES])
        return torch.cat(list(_slices(policy)))
    finally:
        for weight in trained:
            weight.requires_grad_()


def _slices(policy: Policy) -> Iterator[Tensor]:
    """Part of every gradient."""
    for weight in policy.model.parameters():
        if weight.requires_grad:
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            yield gradient.flatten()[:: 1 + weight.numel() // 4096].float()
