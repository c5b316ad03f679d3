"""Shares work out in unbroken runs, since neighbours share the most tokens."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import TypeVar

from sparring.engine.terms import Term, depth_first, node_counts
from sparring.rollout.referee import Attempt

Item = TypeVar("Item")


def deal(items: Sequence[Item], hands: int) -> list[Sequence[Item]]:
    """Runs whose lengths differ by one at most."""
    ends = [-(-len(items) * hand // hands) for hand in range(hands + 1)]
    return [items[start:end] for start, end in pairwise(ends)]


def deal_attempts(attempts: Sequence[Attempt], hands: int) -> list[list[Attempt]]:
    """Whole groups and whole units. A unit's second half goes where its first has been."""
    bundles = groupby(attempts, lambda one: one.ready.task.id if one.unit is None else one.unit)
    runs = deal([list(bundle) for _, bundle in bundles], hands)
    return [[attempt for bundle in run for attempt in bundle] for run in runs]


def deal_terms(terms: Sequence[Term], hands: int) -> list[list[Term]]:
    """Subtrees, the largest of which has as few nodes as it can. The last may be empty."""
    ordered = depth_first(terms)
    sizes, added = node_counts(ordered)

    def runs_within(limit: int) -> list[list[Term]]:
        runs: list[list[Term]] = []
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
        limits[bisect_left(limits, True, key=lambda n: len(runs_within(n)) <= hands)]
    )
    return runs + [[] for _ in range(hands - len(runs))]
