"""Adam with its moments stored in bf16, which takes a quarter off the memory of full training."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adam import adam

# Runs last tens of steps, and the usual momentum of 0.9 would still be pushing ten steps later.
# Both moments decay by at least 1% a step, which bf16 does not round away.
_BETAS = (0.6, 0.99)
_MOMENTS = ("exp_avg", "exp_avg_sq")


class Adam:
    """Updates one weight at a time, in fp32. `state` is keyed by "weight name/field"."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.state: dict[str, Tensor] = {}
        self._weights = weights

    @torch.no_grad()
    def step(self, learning_rate: float, scale: float) -> None:
        """Apply the gradients times `scale`, and unset them."""
        for name, weight in self._weights.items():
            if (gradient := weight.grad) is None:
                continue
            if f"{name}/step" not in self.state:
                self._begin(name, weight)
            stored = [self.state[f"{name}/{field}"] for field in _MOMENTS]
            mean, square = (moment.float() for moment in stored)
            adam(
                [weight],
                [gradient if scale == 1 else gradient.mul_(scale)],
                [mean],
                [square],
                max_exp_avg_sqs=[],
                state_steps=[self.state[f"{name}/step"]],
                lr=learning_rate,
                beta1=_BETAS[0],
                beta2=_BETAS[1],
                eps=1e-8,
                weight_decay=0.0,
                fused=True,
                amsgrad=False,
                maximize=False,
            )
            for moment, updated in zip(stored, (mean, square), strict=True):
                moment.copy_(updated)
            weight.grad = None

    def _begin(self, name: str, weight: Tensor) -> None:
        for field in _MOMENTS:
            self.state[f"{name}/{field}"] = torch.zeros_like(weight, dtype=torch.bfloat16)
        self.state[f"{name}/step"] = torch.zeros((), device=weight.device)
