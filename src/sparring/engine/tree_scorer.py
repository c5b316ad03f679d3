"""Scores segments on their token tree, cut into subtrees that fit the memory budget.

Axes: N nodes, P (node, token) pairs, E hidden size.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.engine.activations import CACHE_SHARE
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
from sparring.engine.training_layers import TrainingLayers
from sparring.engine.tree import TokenTree
from sparring.engine.trunk import Continuation, Trunk, common_context
from sparring.segments import LossTerm

# About how many nodes fit in the memory of one whose activations are all kept.
_TRUNK_NODES_PER_NODE = 8
RECOMPUTED_NODES_PER_NODE = 4
_NODES_PER_PASS = 32  # what a pass costs however few its nodes


class _Plan(NamedTuple):
    trunk: tuple[int, ...]  # empty if the tree needs no cut
    room: int  # for a subtree, in nodes
    logit_rows: int
    is_constant: bool = False  # whether the gradient stops at the trunk

    def recomputed(self, nodes: int) -> float:
        """The share of the layers that must be recomputed for a subtree to fit."""
        return min(1, max(0, 1 - self.room / nodes) / (1 - 1 / RECOMPUTED_NODES_PER_NODE))

    def cost(self, nodes: int) -> float:
        """In nodes. A forward pass is a third of the work."""
        return _NODES_PER_PASS + nodes * (1 + self.recomputed(nodes) / 3)


class TreeScorer:
    """A scorer that keeps the activations of `capacity` nodes, and recomputes longer terms'."""

    def __init__(self, policy: Policy, capacity: int, logit_rows: int = 256) -> None:
        self.capacity = capacity
        self.logit_rows = logit_rows
        self.tokens_computed = 0
        self._policy = policy

    def has_room_for_cache(self, terms: Sequence[LossTerm]) -> bool:
        """Whether every term fits beside the activation cache. Recomputing would cost more."""
        plan = self._plan(terms, 1 - CACHE_SHARE)
        return all(tree_size([term]) <= len(plan.trunk) + plan.room for term in terms)

    def pieces(self, terms: Sequence[LossTerm], known: Known = NOTHING_KNOWN) -> Iterator[Piece]:
        plan = self._plan(terms, 1 - CACHE_SHARE if known.activations else 1)
        layers = TrainingLayers(self._policy, known.activations)
        trunk = Trunk(
            self._policy, plan.trunk, plan.room, known.trunk, layers, constant=plan.is_constant
        )
        for subtree in _subtrees(terms, plan):
            yield self._score(subtree, plan, trunk.store(), layers)
        trunk.backward()
        self.tokens_computed += trunk.tokens_computed

    def passes(self, terms: Sequence[LossTerm]) -> list[Sequence[LossTerm]]:
        return _subtrees(terms, _Plan((), self.capacity, self.logit_rows))

    def one_pass(self, terms: Sequence[LossTerm]) -> Piece:
        return self._score(
            terms, _Plan((), self.capacity, self.logit_rows), Continuation([], 0), None
        )

    def _plan(self, terms: Sequence[LossTerm], share: float) -> _Plan:
        capacity = int(share * self.capacity)
        trunk = common_context(terms) if tree_size(terms) > capacity else ()
        if constant := min((term.constant for term in terms), default=0):
            trunk = common_context(terms)[:constant]
        room = max(1, capacity // 2, capacity - len(trunk) // _TRUNK_NODES_PER_NODE)
        return _Plan(trunk, room, math.ceil(share * self.logit_rows), bool(constant))

    def _score(
        self,
        terms: Sequence[LossTerm],
        plan: _Plan,
        store: Continuation,
        layers: TrainingLayers | None,
    ) -> Piece:
        policy = self._policy
        tree = TokenTree()
        tree.grow(plan.trunk, [])
        wanted = [(term, segment) for term in terms for segment in term.segments]
        sequences = [model_input(segment) for _, segment in wanted]
        branches = [tree.grow(tokens, []) for tokens in sequences]
        tree_pass = TreePass(branches, store, policy.device)
        tree_pass.constant = len(plan.trunk) if plan.is_constant else 0
        rows = [
            torch.from_numpy(branch.path[len(segment.context) - 1 :] - len(plan.trunk))
            for branch, (_, segment) in zip(branches, wanted, strict=True)
        ]
        patches = (
            layers.for_pass(tree_pass, sequences, branches, torch.cat(rows)) if layers else None
        )
        recompute = plan.recomputed(len(tree_pass.nodes_N))
        hidden_NE = policy.tree_hidden(tree_pass, patches, recompute=recompute)
        self.tokens_computed += len(hidden_NE)
        tensors: dict[int, Tensor] = {}
        by_temperature: dict[float, list[int]] = {}
        for index, (term, _) in enumerate(wanted):
            if term.states:
                tensors[index] = hidden_NE[rows[index]].float()
            elif term.distributions:
                tensors[index] = distributions(policy, hidden_NE[rows[index]], term.temperature)
            else:
                by_temperature.setdefault(term.temperature, []).append(index)
        for temperature, indices in by_temperature.items():
            nodes_P = torch.cat([rows[index] for index in indices]).to(policy.device)
            tokens_P = nodes_P.new_tensor([t for i in indices for t in wanted[i][1].completion])
            logprobs_P = token_logprobs(
                policy, hidden_NE, nodes_P, tokens_P, temperature, plan.logit_rows
            )
            parts = logprobs_P.split([len(rows[index]) for index in indices])
            tensors.update(zip(indices, parts, strict=True))
        in_order = (tensors[index] for index in range(len(wanted)))
        return [(term, [next(in_order) for _ in term.segments]) for term in terms]


def _subtrees(terms: Sequence[LossTerm], plan: _Plan) -> list[Sequence[LossTerm]]:
    # The largest first, so that the others' tensors fit the holes that it leaves in the heap.
    return sorted(_cut(depth_first(terms), plan), key=tree_size, reverse=True)


def _cut(terms: Sequence[LossTerm], plan: _Plan) -> list[Sequence[LossTerm]]:
    """Split sorted terms into the cheapest runs that fit, or that have one term.

    What neighbours share is computed twice if a cut parts them, and so are some layers of a run
    that is over the room.
    """
    sizes, added = node_counts(terms)
    best = [(0.0, 0)]  # for each number of leading terms: their cost, and their last run's start
    for end in range(1, len(terms) + 1):
        options: list[tuple[float, int]] = []
        later = 0
        for start in reversed(range(end)):
            nodes = sizes[start] - len(plan.trunk) + later
            if options and nodes > plan.room * RECOMPUTED_NODES_PER_NODE and later:
                break
            options.append((best[start][0] + plan.cost(nodes), start))
            later += added[start]
        best.append(min(options))
    runs, end = [], len(terms)
    while end:
        runs.append(terms[best[end][1] : end])
        end = best[end][1]
    return runs[::-1]
