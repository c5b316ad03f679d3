"""A task's dependency profile: which calls feed which, found by running them."""

from dataclasses import dataclass

from sparring.methods.curriculum.bench import Bench
from sparring.methods.curriculum.traces import From, Trace

Edge = tuple[int, int]


@dataclass(frozen=True)
class Profile:
    """A graph with a node for each call. It has no edge that a longer path implies."""

    calls: int
    edges: frozenset[Edge]

    def matches(self, other: "Profile") -> bool:
        """Whether the two have one shape, and so one depth."""
        import networkx

        if self == other:
            return True
        ours, theirs = (networkx.DiGraph(list(one.edges)) for one in (self, other))
        return self.calls == other.calls and networkx.is_isomorphic(ours, theirs)


def data_edges(trace: Trace) -> set[Edge]:
    """Pairs of calls in which the second takes an argument from the first one's result."""
    return {
        (source.call, index)
        for index, sources in enumerate(trace.sources)
        for source in sources.values()
        if source.kind == From.RESULT
    }


async def state_edges(trace: Trace, bench: Bench) -> set[Edge]:
    """Pairs in which the second call's result changes when the first is left out.

    This also finds state that no snapshot shows, such as a login or a working directory.
    """
    edges = set()
    for skipped in range(len(trace.calls) - 1):
        others = trace.calls[:skipped] + trace.calls[skipped + 1 :]
        results = await bench.run(trace.task, others, despite_failures=True)
        for index, result in enumerate(results[skipped:], skipped + 1):
            if result.text != trace.results[index]:
                edges.add((skipped, index))
    return edges


async def profile_of(trace: Trace, bench: Bench) -> Profile:
    """Both kinds of edge together."""
    import networkx

    graph = networkx.DiGraph(list(data_edges(trace) | await state_edges(trace, bench)))
    return Profile(len(trace.calls), frozenset(networkx.transitive_reduction(graph).edges))
