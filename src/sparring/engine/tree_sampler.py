"""Samples on a token tree: rollouts that stand on one node share its forward pass."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from sparring.engine.attention import TreePass
from sparring.engine.cache import KeysValues, NodeCache
from sparring.engine.decoding import decoding_layers
from sparring.engine.guesser import Guesser
from sparring.engine.policy import Policy
from sparring.engine.sampling import Draft, LocalSampler, draw
from sparring.engine.tree import Branch, TokenTree, batch_branches, shared_length

_NODES_PER_PASS = 512
_LOGIT_ROWS = 128


class TreeSampler(LocalSampler):
    """Keeps at most `capacity` nodes, or one whole sequence if that is longer."""

    def __init__(self, policy: Policy, capacity: int, guesser: Guesser | None = None) -> None:
        super().__init__(capacity)
        self._guesser = guesser or Guesser()
        self._policy = policy
        self.forget()

    def forget(self) -> None:
        self.tree = TokenTree()
        self._cache = NodeCache(self.capacity)
        self._clock = 0
        self._last_used = np.zeros(0, dtype=np.int64)  # by node id; 0 marks a free id
        self._depth = np.zeros(0, dtype=np.int64)

    def keys_values(self, tokens: Sequence[int]) -> KeysValues | None:
        path: list[int] = []
        self.tree.follow(tokens, path)
        return self._cache.keys_values(path) if 0 < len(tokens) == len(path) else None

    def serve(self, players: Callable[[], int]) -> None:
        try:
            with decoding_layers(self._policy):
                super().serve(players)
        except BaseException:
            self.forget()  # the tree may hold nodes that were never computed
            raise

    def advance(self, drafts: Sequence[Draft]) -> None:
        hoped = [
            draft.tokens + self._guesser.guess(draft.tokens, draft.room - 1) for draft in drafts
        ]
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
        logits = dict(zip(nodes, self._policy.logits(self._cache.hidden(nodes)).cpu(), strict=True))
        while batch:
            standing_on: dict[int, list[Draft]] = defaultdict(list)
            for draft, _ in batch:
                standing_on[draft.path[len(draft.tokens) - 1]].append(draft)
            for node, drafts in standing_on.items():
                draw(logits[node], drafts)
            on_course = []
            for draft, hoped in batch:
                last = len(draft.tokens) - 1
                if not draft.finished and hoped[last : last + 1] == draft.tokens[last:]:
                    on_course.append((draft, hoped))
                else:
                    del draft.path[last:]
            batch = on_course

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
            self._cache.write_hidden(tree_pass.nodes_N, self._policy.tree_hidden(tree_pass))
            nodes = tree_pass.nodes_N.tolist()
            self._last_used[nodes] = self._clock
            self._depth[nodes] = tree_pass.depths_N.tolist()
            self.tokens_computed += len(nodes)
