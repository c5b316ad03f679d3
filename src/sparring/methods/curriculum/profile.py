"""A task's dependency profile: which calls feed which, found by running them."""

from dataclasses import dataclass

from sparring.methods.curriculum.executor import Executor
from sparring.methods.curriculum.traces import From, Trace

Edge = tuple[int, int]


@dataclass(frozen=True)
class Profile:
    """The transitive reduction of a task's graph of calls."""

    calls: int
    edges: frozenset[Edge]

    def matches(self, other: "Profile") -> bool:
        """Whether the two graphs are isomorphic."""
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


async def profile_of(trace: Trace, executor: Executor) -> Profile:
    """Find the data edges, and the pairs in which leaving out one call changes a later result.

    The latter also reveal state that no snapshot shows, such as a login or a working directory.
    """
    import networkx

    edges = data_edges(trace)
    for skipped in range(len(trace.calls) - 1):
        others = trace.calls[:skipped] + trace.calls[skipped + 1 :]
        results = await executor.run(trace.task, others, despite_failures=True)
        for index, result in enumerate(results[skipped:], skipped + 1):
            if result.text != trace.results[index]:
                edges.add((skipped, index))
    graph = networkx.transitive_reduction(networkx.DiGraph(list(edges)))
    return Profile(len(trace.calls), frozenset(graph.edges))
