"""Turns loss terms into gradients, and gradients into new weights."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from sparring.engine.policy import Policy
from sparring.engine.terms import NOTHING_KNOWN, Known, Piece, Scorer
from sparring.errors import SparringError
from sparring.segments import LossTerm, Segment

# Runs last tens of steps, and the usual momentum of 0.9 would still be pushing ten steps later.
_BETAS = (0.6, 0.99)


class Learner:
    """Adam on the fp32 weights of a policy."""

    def __init__(self, policy: Policy, scorer: Scorer) -> None:
        self.scorer = scorer
        self.weights = {n: w for n, w in policy.model.named_parameters() if w.requires_grad}
        self.reset_optimizer()

    def score(self, segments: Sequence[Segment], temperature: float = 1.0) -> list[Tensor]:
        """Each completion's log-probabilities, without gradients."""
        terms = [LossTerm((segment,), torch.sum, temperature) for segment in segments]
        with torch.no_grad():
            scores = {id(t): tensors[0] for p in self._pieces(terms) for t, tensors in p}
        return [scores[id(term)] for term in terms]

    def backward(self, terms: Sequence[LossTerm], known: Known = NOTHING_KNOWN) -> float:
        """Set the gradients to those of the terms' summed loss, and return that loss."""
        self._optimizer.zero_grad()
        total = 0.0
        for piece in self.scorer.pieces(terms, known):
            loss = loss_of(piece)
            torch.autograd.backward(loss)
            total += loss.item()
        return total

    def step(self, learning_rate: float, max_grad_norm: float) -> float:
        """Apply the gradients, and return their norm before clipping."""
        norm = float(self._clip(max_grad_norm))
        if not norm < torch.inf:
            raise SparringError("the gradient is not finite. Lower the learning rate.")
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        return norm

    def reset_optimizer(self) -> None:
        """Forget Adam's moments, which say nothing about a new objective."""
        self._optimizer = torch.optim.Adam(self.weights.values(), betas=_BETAS, fused=True)

    def optimizer_state(self) -> dict[str, Tensor]:
        """Adam's state, keyed by "weight name/field"."""
        state = self._optimizer.state
        return {
            f"{name}/{field}": tensor
            for name, weight in self.weights.items()
            for field, tensor in state.get(weight, {}).items()
        }

    def load_optimizer_state(self, tensors: dict[str, Tensor]) -> None:
        self.reset_optimizer()
        for key, tensor in tensors.items():
            name, _, field = key.rpartition("/")
            weight = self.weights[name]
            self._optimizer.state[weight][field] = tensor.to(weight.device, copy=True)

    def _pieces(self, terms: Sequence[LossTerm]) -> Iterator[Piece]:
        return self.scorer.pieces(terms)

    def _clip(self, max_grad_norm: float) -> Tensor:
        return torch.nn.utils.clip_grad_norm_(self.weights.values(), max_grad_norm)


def loss_of(piece: Piece) -> Tensor:
    return torch.stack([term.loss(*tensors) for term, tensors in piece]).sum()
