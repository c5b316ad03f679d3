"""Adam with its moments stored in bf16, which takes a quarter off the memory of full training."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adam import adam

from sparring.engine.native import library

# Runs last tens of steps, and the usual momentum of 0.9 would still be pushing ten steps later.
# Both moments decay by at least 1% a step, which bf16 does not round away.
_BETAS = (0.6, 0.99)
_EPSILON = 1e-8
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
            update = _update_natively if _is_native(weight, gradient, *stored) else _update
            update(weight, gradient, stored, self.state[f"{name}/step"], learning_rate, scale)
            weight.grad = None

    def _begin(self, name: str, weight: Tensor) -> None:
        for field in _MOMENTS:
            self.state[f"{name}/{field}"] = torch.zeros_like(weight, dtype=torch.bfloat16)
        self.state[f"{name}/step"] = torch.zeros((), device=weight.device)


def _is_native(*tensors: Tensor) -> bool:
    types = [tensor.dtype for tensor in tensors] == 2 * [torch.float32] + 2 * [torch.bfloat16]
    plain = all(type(tensor.data) is Tensor and tensor.is_contiguous() for tensor in tensors)
    alike = len({tensor.shape for tensor in tensors}) == 1
    return (
        types and plain and alike and library.takes(torch.float32, tensors[0], tensors[0].numel())
    )


def _update_natively(
    weight: Tensor, gradient: Tensor, moments: list[Tensor], step: Tensor, rate: float, scale: float
) -> None:
    steps = int(step.add_(1))
    first, second = (1 - beta**steps for beta in _BETAS)
    numbers = map(float, (scale, *_BETAS, rate / first, second**0.5, _EPSILON))
    library.call(torch.float32, "adam", weight, *moments, gradient, weight.numel(), *numbers)
    torch.autograd.graph.increment_version(weight)  # which tells copies that they are stale


def _update(
    weight: Tensor, gradient: Tensor, moments: list[Tensor], step: Tensor, rate: float, scale: float
) -> None:
    mean, square = (moment.float() for moment in moments)
    adam(
        [weight],
        [gradient if scale == 1 else gradient.mul_(scale)],
        [mean],
        [square],
        max_exp_avg_sqs=[],
        state_steps=[step],
        lr=rate,
        beta1=_BETAS[0],
        beta2=_BETAS[1],
        eps=_EPSILON,
        weight_decay=0.0,
        fused=True,
        amsgrad=False,
        maximize=False,
    )
    for moment, updated in zip(moments, (mean, square), strict=True):
        moment.copy_(updated)
