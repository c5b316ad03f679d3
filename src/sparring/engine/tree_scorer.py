"""Scores segments on their token tree, cut into subtrees that fit the memory budget.

Axes: N nodes, H key-value heads, D head size, E hidden size.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from sparring.engine.attention import TreePass
from sparring.engine.head import distributions, token_logprobs
from sparring.engine.policy import Policy
from sparring.engine.terms import Term, model_input
from sparring.engine.tree import Branch, TokenTree, shared_length


class _Trunk:
    """The prefix that all subtrees share, computed once however the tree is cut.

    Subtrees attend to detached copies of its keys and values. The gradients that gather on those
    copies go back through the trunk once, at the end.
    """

    def __init__(self, policy: Policy, tokens: tuple[int, ...]) -> None:
        self.tokens = tokens
        self._originals: list[Tensor] = []
        self._copies: list[Tensor] = []
        if tokens:
            policy.tree_hidden(TreePass([TokenTree().grow(tokens, [])], self, policy.device))
            self._copies = [t.detach().requires_grad_(t.requires_grad) for t in self._originals]

    def merge(
        self, layer: int, nodes_N: Tensor, keys_NHD: Tensor, values_NHD: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self._copies:
            keys, values = self._copies[2 * layer : 2 * layer + 2]
            return torch.cat([keys, keys_NHD]), torch.cat([values, values_NHD])
        if self.tokens:
            self._originals += [keys_NHD, values_NHD]
        return keys_NHD, values_NHD

    def backward(self) -> None:
        pairs = zip(self._originals, self._copies, strict=True)
        if reached := [(tensor, copy.grad) for tensor, copy in pairs if copy.grad is not None]:
            tensors, gradients = zip(*reached, strict=True)
            torch.autograd.backward(tensors, gradients)


class TreeScorer:
    """Holds about `capacity` nodes at once, or the trunk and one term if that is more."""

    def __init__(self, policy: Policy, capacity: int, logit_rows: int = 256) -> None:
        self.tokens_computed = 0
        self._policy = policy
        self._capacity = capacity
        self._logit_rows = logit_rows

    def pieces(self, terms: Sequence[Term]) -> Iterator[list[tuple[Term, list[Tensor]]]]:
        # Sorted sequences walk the tree depth first, so neighbours share the most.
        ordered = sorted(terms, key=lambda term: model_input(term.segments[0]))
        subtrees = _cut(ordered, self._capacity)
        trunk_tokens = _common_context(ordered) if len(subtrees) > 1 else ()
        if trunk_tokens:
            # A trunk that nearly fills the budget must not leave room for only slivers.
            subtrees = _cut(ordered, max(self._capacity, len(trunk_tokens) + self._capacity // 4))
        trunk = _Trunk(self._policy, trunk_tokens)
        self.tokens_computed += len(trunk_tokens)
        for subtree in subtrees:
            yield self._score(subtree, trunk)
        trunk.backward()

    def _score(self, terms: list[Term], trunk: _Trunk) -> list[tuple[Term, list[Tensor]]]:
        policy = self._policy
        tree = TokenTree()
        tree.grow(trunk.tokens, [])
        wanted = [(term, segment) for term in terms for segment in term.segments]
        branches: list[Branch] = [tree.grow(model_input(segment), []) for _, segment in wanted]
        hidden_NE = policy.tree_hidden(TreePass(branches, trunk, policy.device))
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
                policy, hidden_NE, nodes_P, tokens_P, temperature, self._logit_rows
            )
            parts = logprobs_P.split([len(rows[index]) for index in indices])
            tensors.update(zip(indices, parts, strict=True))
        in_order = (tensors[index] for index in range(len(wanted)))
        return [(term, [next(in_order) for _ in term.segments]) for term in terms]


def _cut(terms: Sequence[Term], capacity: int) -> list[list[Term]]:
    """Split sorted terms into runs whose trees have at most `capacity` nodes."""
    subtrees: list[list[Term]] = []
    tree = TokenTree()
    for term in terms:
        size_before = len(tree)
        for segment in term.segments:
            tree.grow(model_input(segment), [])
        if not subtrees or len(tree) > max(capacity, size_before):
            subtrees.append([])
            tree = TokenTree()
            for segment in term.segments:
                tree.grow(model_input(segment), [])
        subtrees[-1].append(term)
    return subtrees


def _common_context(terms: Sequence[Term]) -> tuple[int, ...]:
    """The longest prefix that every segment shares and none has loss on."""
    contexts = [segment.context[:-1] for term in terms for segment in term.segments]
    return contexts[0][: shared_length(min(contexts), max(contexts))]
