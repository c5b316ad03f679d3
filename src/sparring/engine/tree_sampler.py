"""Samples on a token tree: rollouts that stand on one node share its forward pass."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np

from sparring.engine.attention import TreePass
from sparring.engine.cache import NodeCache
from sparring.engine.decoding import decoding_layers
from sparring.engine.guesser import Guesser
from sparring.engine.policy import Policy
from sparring.engine.sampling import Distributions, Draft, LocalSampler
from sparring.engine.tape import Reel, Tape
from sparring.engine.terms import Known
from sparring.engine.tree import Branch, TokenTree, batch_branches, shared_length

_NODES_PER_PASS = 512
_LOGIT_ROWS = 128


class TreeSampler(LocalSampler):
    """Keeps at most `capacity` nodes, or one whole sequence if that is longer."""

    def __init__(self, policy: Policy, capacity: int, guesser: Guesser | None = None) -> None:
        super().__init__(capacity)
        self.guesser = guesser or Guesser()
        self._policy = policy
        self.forget()

    def forget(self) -> None:
        self.tree = TokenTree()
        self._cache = NodeCache(self.capacity)
        self._tape: Tape | None = None
        self._clock = 0
        self._last_used = np.zeros(0, dtype=np.int64)  # by node id; 0 marks a free id
        self._depth = np.zeros(0, dtype=np.int64)

    def record(self, reel: Reel) -> None:
        """Forget, and keep from now on what training could use."""
        self.forget()
        self.repeatable = True
        self._tape = Tape(self.tree, reel)

    def hand_over(self, trunk: Sequence[int]) -> Known:
        path: list[int] = []
        self.tree.follow(trunk, path)
        keys_values = self._cache.keys_values(path) if 0 < len(trunk) == len(path) else None
        # Batches decide the rounding, so their timing would reach the gradient through the tape.
        known = Known(keys_values, self._tape if self.repeatable else None)
        self.forget()
        return known

    def serve(self, players: Callable[[], int]) -> None:
        try:
            with decoding_layers(self._policy):
                super().serve(players)
        except BaseException:
            self.forget()  # the tree may hold nodes that were never computed
            raise

    def advance(self, drafts: Sequence[Draft]) -> None:
        branches = len({tuple(draft.tokens) for draft in drafts})
        hoped = [d.tokens + self.guesser.guess(d.tokens, d.room - 1, branches) for d in drafts]
        admitted = list(zip(drafts, hoped, strict=True))[: self._admit(drafts, hoped)]
        self._compute([self.tree.grow(tokens, draft.path) for draft, tokens in admitted])
        batch: list[tuple[Draft, list[int]]] = []
        nodes: set[int] = set()
        for draft, tokens in admitted:
            if len(nodes) >= _LOGIT_ROWS:
                self._draw(batch, sorted(nodes))
                batch, nodes = [], set()
            batch.append((draft, tokens))
            nodes.update(draft.path[len(draft.tokens) - 1 :])
        self._draw(batch, sorted(nodes))

    def _draw(self, batch: list[tuple[Draft, list[int]]], nodes: list[int]) -> None:
        """Draw for each draft, and go on for as long as its draws agree with its guess."""
        distributions = Distributions(self._policy.logits(self._cache.hidden(nodes)))
        row_of = {node: row for row, node in enumerate(nodes)}
        for draft, hoped in batch:
            for last in range(len(draft.tokens), len(hoped) + 1):
                distributions.draw(row_of[draft.path[last - 1]], draft)
                if draft.finished or hoped[last : last + 1] != draft.tokens[last:]:
                    del draft.path[last:]
                    break

    def _admit(self, drafts: Sequence[Draft], hoped: list[list[int]]) -> int:
        """How many leading drafts fit together, after making room for their new nodes."""
        self._clock += 1
        in_use = np.zeros(len(self._last_used), dtype=bool)
        new_nodes = count = 0
        for draft, tokens in zip(drafts, hoped, strict=True):
            self.tree.follow(tokens, draft.path)
            needed = len(tokens) - len(draft.path)
            if count and needed > 1:  # a neighbour may be about to add a prefix that they share
                needed = min(needed, len(tokens) - shared_length(hoped[count - 1], tokens))
            with_draft = in_use.copy()
            with_draft[draft.path] = True
            if count and np.count_nonzero(with_draft) + new_nodes + needed > self.capacity:
                break
            in_use, new_nodes, count = with_draft, new_nodes + needed, count + 1
        self._last_used[in_use] = self._clock
        if (excess := len(self.tree) + new_nodes - self.capacity) > 0:
            self._evict(excess)
        for draft in drafts[count:]:
            draft.path.clear()  # its nodes may be evicted before its turn comes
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
        for batch in batch_branches(branches, _NODES_PER_PASS):
            tree_pass = TreePass(batch, self._cache, self._policy.device)
            nodes = tree_pass.nodes_N.tolist()
            with self._tape.recording(nodes) if self._tape else nullcontext():
                self._cache.write_hidden(tree_pass.nodes_N, self._policy.tree_hidden(tree_pass))
            self._last_used[nodes] = self._clock
            self._depth[nodes] = tree_pass.depths_N.tolist()
            self.tokens_computed += len(nodes)
