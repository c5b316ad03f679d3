"""Shares work out in unbroken runs, since neighbours share the most tokens."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import TypeVar

from sparring.engine.terms import depth_first, node_counts
from sparring.rollout.episode import RolloutRequest
from sparring.segments import LossTerm

Item = TypeVar("Item")


def deal(items: Sequence[Item], parts: int) -> list[Sequence[Item]]:
    """Split items into `parts` runs whose lengths differ by one at most."""
    ends = [-(-len(items) * part // parts) for part in range(parts + 1)]
    return [items[start:end] for start, end in pairwise(ends)]


def deal_requests(requests: Sequence[RolloutRequest], parts: int) -> list[list[RolloutRequest]]:
    """Split requests, keeping groups and units whole. Both halves of a unit go to one worker."""
    groups = groupby(requests, lambda one: one.ready.task.id if one.unit is None else one.unit)
    runs = deal([list(group) for _, group in groups], parts)
    return [[request for group in run for request in group] for run in runs]


def deal_terms(terms: Sequence[LossTerm], parts: int) -> list[list[LossTerm]]:
    """Split terms into subtrees, the largest as small as it can be. The last may be empty."""
    ordered = depth_first(terms)
    sizes, added = node_counts(ordered)

    def runs_within(limit: int) -> list[list[LossTerm]]:
        runs: list[list[LossTerm]] = []
        nodes = 0
        for term, alone, more in zip(ordered, sizes, added, strict=False):
            if not runs or (more and nodes + more > limit):
                runs.append([])
                nodes, more = 0, alone
            runs[-1].append(term)
            nodes += more
        return runs

    limits = range(max(sizes, default=0), sum(sizes) + 1)
    runs = runs_within(
        limits[bisect_left(limits, True, key=lambda n: len(runs_within(n)) <= parts)]
    )
    return runs + [[] for _ in range(parts - len(runs))]
