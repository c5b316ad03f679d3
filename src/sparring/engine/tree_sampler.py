"""Samples on a token tree: rollouts that stand on one node share its forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np

from sparring.engine.activations import ActivationBuffer, ActivationCache
from sparring.engine.attention import TreePass
from sparring.engine.cache import FIRST_ROWS, NodeCache
from sparring.engine.cuda.graphs import Graphs
from sparring.engine.decoding import decoding_layers
from sparring.engine.drafter import NgramDrafter
from sparring.engine.drawing import Distributions
from sparring.engine.patching import Patches, replaced_forward
from sparring.engine.policy import Policy
from sparring.engine.sampling import LocalSampler, PendingReply
from sparring.engine.terms import Known
from sparring.engine.tree import Branch, TokenTree, batch_branches, shared_length

_NODES_PER_PASS = 512
_LOGIT_ROWS = 128
_NODES_PER_CUDA_PASS = 4096
_FIRST_CUDA_ROWS = 2**15  # every growth of the cache costs its graphs


class TreeSampler(LocalSampler):
    """A sampler that caches at most `capacity` nodes, or one whole sequence if that is longer."""

    def __init__(self, policy: Policy, capacity: int, drafter: NgramDrafter | None = None) -> None:
        super().__init__(capacity)
        self.drafter = drafter or NgramDrafter()
        self.fixed_layers: Patches = {}  # for weights that will never change
        self._policy = policy
        self.forget()

    def forget(self) -> None:
        self.tree = TokenTree()
        first_rows = _FIRST_CUDA_ROWS if self._policy.graphs else FIRST_ROWS
        self._cache = NodeCache(self.capacity, first_rows)
        self._graphs = Graphs(self._policy, self._cache) if self._policy.graphs else None
        self._activations: ActivationCache | None = None
        self._clock = 0
        self._last_used = np.zeros(0, dtype=np.int64)  # by node id; 0 marks a free id
        self._depth = np.zeros(0, dtype=np.int64)

    def record(self, buffer: ActivationBuffer) -> None:
        """Clear the KV cache, and from now on record activations in `buffer`."""
        self.forget()
        self.repeatable = True
        self._activations = ActivationCache(self.tree, buffer)

    def hand_over(self, trunk: Sequence[int]) -> Known:
        path: list[int] = []
        self.tree.follow(trunk, path)
        keys_values = self._cache.keys_values(path) if 0 < len(trunk) == len(path) else None
        # Batches decide the rounding, so after a slow tool the activations depend on timing.
        known = Known(keys_values, self._activations if self.repeatable else None)
        self.forget()
        return known

    @contextmanager
    def decoding(self) -> Iterator[None]:
        try:
            kept = self._graphs.layers if self._graphs else self.fixed_layers
            with replaced_forward(kept or decoding_layers(self._policy)):
                yield
        except BaseException:
            self.forget()  # the tree may hold nodes that were never computed
            raise

    def advance(self, replies: Sequence[PendingReply]) -> None:
        branches = len({tuple(reply.tokens) for reply in replies})
        drafted = [self._with_draft(reply, branches) for reply in replies]
        admitted = list(zip(replies, drafted, strict=True))[: self._admit(replies, drafted)]
        self._compute([self.tree.grow(tokens, reply.path) for reply, tokens in admitted])
        batch: list[tuple[PendingReply, list[int]]] = []
        nodes: set[int] = set()
        for reply, tokens in admitted:
            if len(nodes) >= _LOGIT_ROWS:
                self._draw(batch, sorted(nodes))
                batch, nodes = [], set()
            batch.append((reply, tokens))
            nodes.update(reply.path[len(reply.tokens) - 1 :])
        self._draw(batch, sorted(nodes))

    def _with_draft(self, reply: PendingReply, branches: int) -> list[int]:
        forced = reply.constraint.forced()[: reply.room - 1] if reply.constraint else []
        tokens = reply.tokens + forced
        return tokens + self.drafter.draft(tokens, reply.room - 1 - len(forced), branches)

    def _draw(self, batch: list[tuple[PendingReply, list[int]]], nodes: list[int]) -> None:
        """Draw tokens for each reply, for as long as they agree with its draft."""
        distributions = Distributions.of(self._policy.logits(self._cache.hidden(nodes)))
        row_of = {node: row for row, node in enumerate(nodes)}
        distributions.expect(
            (reply, [row_of[node] for node in reply.path[len(reply.tokens) - 1 :]])
            for reply, _ in batch
        )
        for reply, drafted in batch:
            for last in range(len(reply.tokens), len(drafted) + 1):
                distributions.draw(row_of[reply.path[last - 1]], reply)
                if reply.finished or drafted[last : last + 1] != reply.tokens[last:]:
                    del reply.path[last:]
                    break
            if reply.finished:
                self.drafter.notice(reply.segment())

    def _admit(self, replies: Sequence[PendingReply], drafted: list[list[int]]) -> int:
        """How many leading replies fit together, after making room for their new nodes."""
        self._clock += 1
        in_use = np.zeros(len(self._last_used), dtype=bool)
        new_nodes = count = 0
        for reply, tokens in zip(replies, drafted, strict=True):
            self.tree.follow(tokens, reply.path)
            needed = len(tokens) - len(reply.path)
            if count and needed > 1:  # a neighbour may be about to add a prefix that they share
                needed = min(needed, len(tokens) - shared_length(drafted[count - 1], tokens))
            with_reply = in_use.copy()
            with_reply[np.array(reply.path)] = True
            if count and np.count_nonzero(with_reply) + new_nodes + needed > self.capacity:
                break
            in_use, new_nodes, count = with_reply, new_nodes + needed, count + 1
        self._last_used[in_use] = self._clock
        if (excess := len(self.tree) + new_nodes - self.capacity) > 0:
            self._evict(excess)
        for reply in replies[count:]:
            del reply.path[:]  # its nodes may be evicted before its turn comes
        return count

    def _evict(self, count: int) -> None:
        """Free the nodes idle the longest, which are finished branches, leaves before parents."""
        idle = np.flatnonzero((self._last_used > 0) & (self._last_used < self._clock))
        evicted = idle[np.lexsort((-self._depth[idle], self._last_used[idle]))][:count]
        self._last_used[evicted] = 0
        self.tree.remove(evicted.tolist())

    def _compute(self, branches: list[Branch]) -> None:
        if (missing := len(self.tree) - len(self._last_used)) > 0:
            self._last_used = np.pad(self._last_used, (0, missing))
            self._depth = np.pad(self._depth, (0, missing))
            self._cache.reserve(len(self.tree))
        size = _NODES_PER_CUDA_PASS if self._policy.flex else _NODES_PER_PASS
        for batch in batch_branches(branches, size):
            if not (self._graphs and self._graphs.compute(batch)):
                self._run(TreePass(batch, self._cache, self._policy.device))
            for branch in batch:
                nodes = branch.path[branch.start :]
                self._last_used[nodes] = self._clock
                self._depth[nodes] = np.arange(branch.start, len(branch.path))
                self.tokens_computed += len(nodes)

    def _run(self, tree_pass: TreePass) -> None:
        with self._activations.recording(tree_pass) if self._activations else nullcontext():
            self._cache.write_hidden(tree_pass.nodes_N, self._policy.tree_hidden(tree_pass))
