"""Scores segments on their token tree, cut into subtrees that fit the memory budget.

Axes: N nodes, P (node, token) pairs, E hidden size.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.engine.activations import CACHE_SHARE, ActivationCache
from sparring.engine.attention import TreePass
from sparring.engine.head import distributions, token_logprobs
from sparring.engine.policy import Policy
from sparring.engine.terms import (
    NOTHING_KNOWN,
    Known,
    Piece,
    depth_first,
    model_input,
    node_counts,
    tree_size,
)
from sparring.engine.tree import TokenTree
from sparring.engine.trunk import Trunk, common_context
from sparring.segments import LossTerm

# About how many nodes fit in the memory of one whose activations are all kept.
_TRUNK_NODES_PER_NODE = 8
RECOMPUTED_NODES_PER_NODE = 4
_NODES_PER_PASS = 32  # what a pass costs however few its nodes


class _Plan(NamedTuple):
    trunk: tuple[int, ...]  # empty if the tree needs no cut
    room: int  # for a subtree, in nodes
    fits: bool  # whether that is enough for each term
    is_constant: bool = False  # whether the gradient stops at the trunk


class TreeScorer:
    """A scorer that keeps the activations of `capacity` nodes, and recomputes longer terms'."""

    def __init__(self, policy: Policy, capacity: int, logit_rows: int = 256) -> None:
        self.capacity = capacity
        self.logit_rows = logit_rows
        self.tokens_computed = 0
        self._policy = policy

    def has_room_for_cache(self, terms: Sequence[LossTerm]) -> bool:
        """Whether every term fits beside the activation cache. Recomputing would cost more."""
        return self._plan(terms, 1 - CACHE_SHARE).fits

    def pieces(self, terms: Sequence[LossTerm], known: Known = NOTHING_KNOWN) -> Iterator[Piece]:
        plan = self._plan(terms, 1 - CACHE_SHARE if known.activations else 1)
        trunk = Trunk(self._policy, plan.trunk, plan.room, known, constant=plan.is_constant)
        for subtree in _subtrees(terms, plan):
            yield self._score(subtree, trunk, known.activations, plan.room)
        trunk.backward()
        self.tokens_computed += trunk.tokens_computed

    def passes(self, terms: Sequence[LossTerm]) -> list[Sequence[LossTerm]]:
        fits = all(tree_size([term]) <= self.capacity for term in terms)
        return _subtrees(terms, _Plan((), self.capacity, fits))

    def one_pass(self, terms: Sequence[LossTerm]) -> Piece:
        no_trunk = Trunk(self._policy, (), self.capacity, NOTHING_KNOWN)
        return self._score(terms, no_trunk, None, self.capacity)

    def _plan(self, terms: Sequence[LossTerm], share: float) -> _Plan:
        capacity = int(share * self.capacity)
        trunk = common_context(terms) if tree_size(terms) > capacity else ()
        if constant := min((term.constant for term in terms), default=0):
            trunk = common_context(terms)[:constant]
        room = max(1, capacity // 2, capacity - len(trunk) // _TRUNK_NODES_PER_NODE)
        fits = all(tree_size([term]) <= len(trunk) + room for term in terms)
        return _Plan(trunk, room, fits, bool(constant))

    def _score(
        self,
        terms: Sequence[LossTerm],
        trunk: Trunk,
        activations: ActivationCache | None,
        room: int,
    ) -> Piece:
        policy = self._policy
        tree = TokenTree()
        tree.grow(trunk.tokens, [])
        wanted = [(term, segment) for term in terms for segment in term.segments]
        sequences = [model_input(segment) for _, segment in wanted]
        branches = [tree.grow(tokens, []) for tokens in sequences]
        tree_pass = TreePass(branches, trunk.store(), policy.device)
        tree_pass.constant = len(trunk.tokens) if trunk.is_constant else 0
        patches = activations.replay(sequences, branches) if activations else None
        recompute = len(tree_pass.nodes_N) > room
        hidden_NE = policy.tree_hidden(tree_pass, patches, recompute=recompute)
        self.tokens_computed += len(hidden_NE)
        rows = [
            torch.from_numpy(branch.path[len(segment.context) - 1 :] - len(trunk.tokens))
            for branch, (_, segment) in zip(branches, wanted, strict=True)
        ]
        tensors: dict[int, Tensor] = {}
        by_temperature: dict[float, list[int]] = {}
        for index, (term, _) in enumerate(wanted):
            if term.distributions:
                tensors[index] = distributions(policy, hidden_NE[rows[index]], term.temperature)
            else:
                by_temperature.setdefault(term.temperature, []).append(index)
        for temperature, indices in by_temperature.items():
            nodes_P = torch.cat([rows[index] for index in indices]).to(policy.device)
            tokens_P = nodes_P.new_tensor([t for i in indices for t in wanted[i][1].completion])
            logprobs_P = token_logprobs(
                policy, hidden_NE, nodes_P, tokens_P, temperature, self.logit_rows
            )
            parts = logprobs_P.split([len(rows[index]) for index in indices])
            tensors.update(zip(indices, parts, strict=True))
        in_order = (tensors[index] for index in range(len(wanted)))
        return [(term, [next(in_order) for _ in term.segments]) for term in terms]


def _subtrees(terms: Sequence[LossTerm], plan: _Plan) -> list[Sequence[LossTerm]]:
    # Alone in a subtree, a long term would share nothing with its neighbours.
    limit = plan.room if plan.fits else plan.room * RECOMPUTED_NODES_PER_NODE
    # The largest first, so that the others' tensors fit the holes that it leaves in the heap.
    return sorted(_cut(depth_first(terms), limit, len(plan.trunk)), key=tree_size, reverse=True)


def _cut(terms: Sequence[LossTerm], capacity: int, trunk: int) -> list[Sequence[LossTerm]]:
    """Split sorted terms into runs of at most `capacity` nodes beyond the trunk, or of one term.

    What neighbours share is computed twice if a cut parts them, so the cheapest cuts are sought.
    """
    sizes, added = node_counts(terms)
    best = [(0, 0)]  # for each number of leading terms: their cost, and where their last run starts
    for end in range(1, len(terms) + 1):
        options: list[tuple[int, int]] = []
        later = 0
        for start in reversed(range(end)):
            nodes = sizes[start] - trunk + later
            if options and nodes > capacity and later:
                break
            options.append((best[start][0] + nodes + _NODES_PER_PASS, start))
            later += added[start]
        best.append(min(options))
    runs, end = [], len(terms)
    while end:
        runs.append(terms[best[end][1] : end])
        end = best[end][1]
    return runs[::-1]
