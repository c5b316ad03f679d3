"""Scores padded batches with the model's own forward pass: the fallback, and the tests' oracle.

Axes: B sequences, T positions, V vocabulary.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch.nn.utils.rnn import pad_sequence

from sparring.engine.policy import Policy
from sparring.engine.terms import NOTHING_KNOWN, Known, Piece, model_input
from sparring.segments import LossTerm


class PlainScorer:
    """Scores up to `capacity` padded tokens at once, or one longer row with checkpointing."""

    def __init__(self, policy: Policy, capacity: int) -> None:
        self.tokens_computed = 0
        self._policy = policy
        self.capacity = capacity

    def pieces(self, terms: Sequence[LossTerm], known: Known = NOTHING_KNOWN) -> Iterator[Piece]:
        return map(self.one_pass, self.passes(terms))

    def passes(self, terms: Sequence[LossTerm]) -> list[Sequence[LossTerm]]:
        batches: list[Sequence[LossTerm]] = []
        batch: list[LossTerm] = []
        for term in terms:
            rows = _rows([*batch, term])
            if batch and len(rows) > 1 and len(rows) * max(map(len, rows)) > self.capacity:
                batches.append(batch)
                batch = []
            batch.append(term)
        return [*batches, batch] if batch else batches

    def one_pass(self, terms: Sequence[LossTerm]) -> Piece:
        device = self._policy.device
        rows = _rows(terms)
        inputs = [torch.tensor(row, device=device) for row in rows]
        attended_BT = pad_sequence([torch.ones_like(row) for row in inputs], batch_first=True)
        tokens_BT = pad_sequence(inputs, batch_first=True)
        recompute = tokens_BT.numel() > self.capacity
        hidden: list[torch.Tensor] = []
        head = self._policy.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: hidden.extend(inputs[0].unbind())):
            logits = self._policy.plain_logits(tokens_BT, attended_BT, recompute=recompute).unbind()
        self.tokens_computed += attended_BT.numel()
        scored = []
        for term in terms:
            tensors = []
            for segment in term.segments:
                row = next(i for i, row in enumerate(rows) if _begins(row, model_input(segment)))
                own = slice(len(segment.context) - 1, len(model_input(segment)))
                if term.states:
                    tensors.append(hidden[row][own].float())
                    continue
                logprobs_TV = torch.log_softmax(logits[row][own].float() / term.temperature, dim=-1)
                chosen_T = logprobs_TV[range(len(logprobs_TV)), list(segment.completion)]
                tensors.append(logprobs_TV if term.distributions else chosen_T)
            scored.append((term, tensors))
        return scored


def _rows(terms: Sequence[LossTerm]) -> list[tuple[int, ...]]:
    """The batch's sequences. An episode's earlier segments ride in the row of its last."""
    inputs = sorted(model_input(segment) for term in terms for segment in term.segments)
    return [row for row, after in pairwise([*inputs, ()]) if not _begins(after, row)]


def _begins(sequence: tuple[int, ...], prefix: tuple[int, ...]) -> bool:
    return sequence[: len(prefix)] == prefix
