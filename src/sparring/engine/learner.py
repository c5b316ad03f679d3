"""Turns loss terms into gradients, and gradients into new weights."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from sparring.engine.adam import Adam
from sparring.engine.policy import Policy
from sparring.engine.terms import NOTHING_KNOWN, Known, Piece, Scorer
from sparring.errors import SparringError
from sparring.segments import LossTerm, Segment


class Learner:
    """Adam on the fp32 weights of a policy."""

    def __init__(self, policy: Policy, scorer: Scorer) -> None:
        self.scorer = scorer
        self.weights = {n: w for n, w in policy.model.named_parameters() if w.requires_grad}
        self._gradients: list[Tensor] = []
        self.reset_optimizer()

    def score(self, segments: Sequence[Segment], temperature: float = 1.0) -> list[Tensor]:
        """Each completion's log-probabilities, without gradients."""
        return self._read([LossTerm((segment,), torch.sum, temperature) for segment in segments])

    def states(self, segments: Sequence[Segment]) -> list[Tensor]:
        """The last hidden state before each token of each completion, without gradients."""
        return self._read([LossTerm((segment,), torch.sum, states=True) for segment in segments])

    def backward(self, terms: Sequence[LossTerm], known: Known = NOTHING_KNOWN) -> float:
        """Set the gradients to those of the terms' summed loss, and return that loss."""
        self._zero_gradients()
        total = 0.0
        for piece in self.scorer.pieces(terms, known):
            loss = loss_of(piece)
            torch.autograd.backward(loss)
            total += loss.item()
        return total

    def step(self, learning_rate: float, max_grad_norm: float) -> float:
        """Apply the gradients, and return their norm before clipping."""
        gradients = [weight.grad for weight in self.weights.values() if weight.grad is not None]
        norm = float(self._norm(gradients))
        if not norm < torch.inf:
            raise SparringError("the gradient is not finite. Lower the learning rate.")
        self._optimizer.step(learning_rate, min(1.0, max_grad_norm / (norm + 1e-6)))
        return norm

    def reset_optimizer(self) -> None:
        """Forget Adam's moments, which say nothing about a new objective."""
        self._optimizer = Adam(self.weights)

    def optimizer_state(self) -> dict[str, Tensor]:
        """Adam's state, keyed by "weight name/field"."""
        return self._optimizer.state

    def load_optimizer_state(self, tensors: dict[str, Tensor]) -> None:
        """Moments keep the precision that they were stored in."""
        self.reset_optimizer()
        for key, tensor in tensors.items():
            weight = self.weights[key.rpartition("/")[0]]
            self._optimizer.state[key] = tensor.to(weight.device, copy=True)

    def _read(self, terms: Sequence[LossTerm]) -> list[Tensor]:
        with torch.no_grad():
            found = {id(t): tensors[0] for p in self._pieces(terms) for t, tensors in p}
        return [found[id(term)] for term in terms]

    def _pieces(self, terms: Sequence[LossTerm]) -> Iterator[Piece]:
        return self.scorer.pieces(terms)

    def _norm(self, gradients: list[Tensor]) -> Tensor:
        return torch.nn.utils.get_total_norm(gradients)

    def _zero_gradients(self) -> None:
        """Reuse the last step's tensors: glibc cannot fit an aligned block in its own hole."""
        weights = self.weights.values()
        self._gradients = self._gradients or [torch.empty_like(weight) for weight in weights]
        for weight, gradient in zip(weights, self._gradients, strict=True):
            weight.grad = gradient.zero_()


def loss_of(piece: Piece) -> Tensor:
    return torch.stack([term.loss(*tensors) for term, tensors in piece]).sum()
