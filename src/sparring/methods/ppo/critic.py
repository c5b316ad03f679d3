"""A value function that is linear in the policy's last hidden state.

Axes: T tokens, E hidden size, F features.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_RIDGE = 1.0  # against episodes that weigh 1 each


class LinearCritic:
    """Fitted by least squares, so it needs neither a second model nor a learning rate."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}  # the two sides of the normal equations

    def advantages(self, states: Sequence[Tensor], rewards: Sequence[float]) -> list[Tensor]:
        """Each episode's reward less the value before each token, standardised over all tokens.

        That is GAE with a discount and a lambda of 1, as is usual for language models.
        """
        gaps = [
            reward - value_T for value_T, reward in zip(self.values(states), rewards, strict=True)
        ]
        spread, mean = torch.std_mean(torch.cat(gaps), correction=0)
        return [((gap_T - mean) / (spread + 1e-6)).float() for gap_T in gaps]

    def values(self, states: Sequence[Tensor]) -> list[Tensor]:
        """The expected reward at each state, or 0 before any fit."""
        if not self.sums:
            return [torch.zeros(len(one), dtype=torch.float64) for one in states]
        ridge_F = torch.full_like(self.sums["targets"], _RIDGE)
        ridge_F[0] = 0  # the mean reward is not shrunk
        weights_F = torch.linalg.solve(self.sums["features"] + ridge_F.diag(), self.sums["targets"])
        return [_features(states_TE) @ weights_F for states_TE in states]

    def fit(self, states: Sequence[Tensor], rewards: Sequence[float], memory: float) -> None:
        """Add episodes to the fit, after scaling the earlier ones by `memory`."""
        sums = {key: memory * value for key, value in self.sums.items()}
        for states_TE, reward in zip(states, rewards, strict=True):
            rows_TF = _features(states_TE)
            sums["features"] = sums.get("features", 0) + rows_TF.T @ rows_TF / len(rows_TF)
            sums["targets"] = sums.get("targets", 0) + reward * rows_TF.mean(0)
        self.sums = sums


def _features(states_TE: Tensor) -> Tensor:
    unit_TE = torch.nn.functional.normalize(states_TE.cpu().double(), dim=1)
    return torch.nn.functional.pad(unit_TE, (1, 0), value=1.0)
