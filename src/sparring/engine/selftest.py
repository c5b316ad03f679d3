"""Compares the fast path with the plain one on the accelerator at hand, before it is trusted."""

import torch
from torch import Tensor

from sparring.engine.attention import TreePass
from sparring.engine.cache import NodeCache
from sparring.engine.cuda.graphs import Graphs
from sparring.engine.learner import Learner
from sparring.engine.plain_scorer import PlainScorer
from sparring.engine.policy import Policy
from sparring.engine.terms import Scorer
from sparring.engine.tree import TokenTree
from sparring.engine.tree_scorer import TreeScorer
from sparring.errors import describe
from sparring.segments import LossTerm, Segment

# A trunk and two subtrees, each long enough to fill a block of the sparse kernel.
_TRUNK = tuple(3 + index % 7 for index in range(140))
_PROBES = [Segment((*_TRUNK, first), tuple(range(first, first + 70))) for first in (3, 4, 5, 6)]
_CAPACITY = 170
_SMALL = 2**18
_TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.15}  # relative; a wrong mask gives about 1


def disagreement(policy: Policy) -> str | None:
    """Say how the tree's gradient differs from the plain path's, or None if they agree."""
    expected = _gradient_sample(policy, PlainScorer(policy, 1))
    try:
        found = _gradient_sample(policy, TreeScorer(policy, _CAPACITY))
    except Exception as error:  # compilers and drivers raise all sorts
        return f"failed its self-test ({describe(error):.120})"
    finally:
        policy.model.zero_grad()
    error_size = _error(found, expected)
    if not error_size < _TOLERANCE[policy.dtype]:
        return f"gave a gradient {error_size:.0%} off in its self-test"
    return None


@torch.inference_mode()
def disagreement_of_graphs(policy: Policy) -> str | None:
    """Say how replayed passes differ from ordinary ones, or None if they agree."""
    tree, (ours, usual) = TokenTree(), (NodeCache(_CAPACITY), NodeCache(_CAPACITY))
    passes = [[tree.grow((*_TRUNK[:length], end), []) for end in (1, 2)] for length in (9, 20, 25)]
    nodes = list(range(len(tree)))
    for cache in (ours, usual):
        cache.reserve(len(tree))
    for branches in passes:
        tree_pass = TreePass(branches, usual, policy.device)
        usual.write_hidden(tree_pass.nodes_N, policy.tree_hidden(tree_pass))
    try:
        graphs = Graphs(policy, ours)
        graphs.rehearse(passes[0])
        for branches in passes:
            graphs.compute(branches)
    except Exception as error:  # compilers and drivers raise all sorts
        return f"failed their self-test ({describe(error):.120})"
    error_size = _error(ours.hidden(nodes).float(), usual.hidden(nodes).float())
    return None if error_size < _TOLERANCE[policy.dtype] else f"were {error_size:.0%} off"


def _error(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm())


def _gradient_sample(policy: Policy, scorer: Scorer) -> Tensor:
    """Part of each small weight's gradient. A worker or a shard has no room for all gradients."""
    trained = [weight for weight in policy.model.parameters() if weight.requires_grad]
    most = max(_SMALL, min(weight.numel() for weight in trained))
    try:
        for weight in trained:
            weight.requires_grad_(weight.numel() <= most)
        Learner(policy, scorer).backward([LossTerm((segment,), torch.mean) for segment in _PROBES])
        small = [weight for weight in trained if weight.requires_grad]
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in small]
        return torch.cat([g.flatten()[:: 1 + g.numel() // 4096].float() for g in gradients])
    finally:
        for weight in trained:
            weight.requires_grad_()
