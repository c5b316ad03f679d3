"""Scores padded batches with the model's own forward pass: the fallback, and the tests' oracle.

Axes: B sequences, T positions, V vocabulary.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sparring.engine.policy import Policy
from sparring.engine.terms import Term, model_input


class PlainScorer:
    """Holds at most `capacity` padded tokens at once, or one term if that is more."""

    def __init__(self, policy: Policy, capacity: int) -> None:
        self.tokens_computed = 0
        self._policy = policy
        self._capacity = capacity

    def pieces(self, terms: Sequence[Term]) -> Iterator[list[tuple[Term, list[Tensor]]]]:
        batch: list[Term] = []
        for term in terms:
            lengths = [len(model_input(s)) for t in [*batch, term] for s in t.segments]
            if batch and len(lengths) * max(lengths) > self._capacity:
                yield self._score(batch)
                batch = []
            batch.append(term)
        if batch:
            yield self._score(batch)

    def _score(self, terms: list[Term]) -> list[tuple[Term, list[Tensor]]]:
        device = self._policy.device
        inputs = [torch.tensor(model_input(s), device=device) for t in terms for s in t.segments]
        attended_BT = pad_sequence([torch.ones_like(row) for row in inputs], batch_first=True)
        rows = iter(self._policy.plain_logits(pad_sequence(inputs, batch_first=True), attended_BT))
        self.tokens_computed += attended_BT.numel()
        scored = []
        for term in terms:
            tensors = []
            for segment in term.segments:
                logits_TV = next(rows)[len(segment.context) - 1 :][: len(segment.completion)]
                logprobs_TV = torch.log_softmax(logits_TV.float() / term.temperature, dim=-1)
                chosen_T = logprobs_TV[range(len(logits_TV)), list(segment.completion)]
                tensors.append(logprobs_TV if term.distributions else chosen_T)
            scored.append((term, tensors))
        return scored
