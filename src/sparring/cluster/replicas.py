"""One of several engines that each hold the whole model and compute a part of the gradient."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, distributed

from sparring.engine import tuning
from sparring.engine.engine import OPTIMIZER_FILE, Engine
from sparring.engine.terms import Term


class Replica(Engine):
    """Every rank makes every call, with work or without. Only the first writes files."""

    def backward(self, terms: Sequence[Term]) -> float:
        """Terms carry the whole batch's normalisation, so the ranks' gradients are only added."""
        loss = super().backward(terms)
        self._add_gradients()
        return loss

    def for_sampling(self) -> dict[str, Tensor]:
        """What a sampler needs to become this policy."""
        return self._gathered(self.learner.weights, self.policy.dtype)

    def save(self, folder: Path) -> None:
        # Before any write, whose failure would leave the other ranks waiting.
        state = self._gathered(self.learner.optimizer_state())
        self.save_model(folder)
        if not distributed.get_rank():
            save_file(state, folder / OPTIMIZER_FILE)

    def save_model(self, folder: Path, dtype: torch.dtype | None = None) -> None:
        """Write the model or its adapter alone, with matrices in `dtype` if one is given."""
        stored = self._model.state_dict(keep_vars=True)
        if self.tuning != "full":
            stored = tuning.trained_weights(self._model)
        state = self._gathered(stored, dtype)
        if not distributed.get_rank():
            tuning.save_model(self._model, folder, state)

    def _add_gradients(self) -> None:
        if distributed.get_world_size() == 1:
            return
        sums = []
        for weight in self.learner.weights.values():
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            sums.append(distributed.all_reduce(weight.grad, async_op=True))
        for pending in sums:
            pending.wait()

    def _whole(self, tensor: Tensor) -> Tensor:
        return tensor

    def _gathered(
        self, tensors: Mapping[str, Tensor], dtype: torch.dtype | None = None
    ) -> dict[str, Tensor]:
        """On the first rank's CPU, where tied weights stay one tensor. The others get nothing."""
        kept: dict[int, Tensor] = {}
        for key, tensor in {id(tensor): tensor for tensor in tensors.values()}.items():
            whole = self._whole(tensor.detach())
            if not distributed.get_rank():
                kept[key] = whole.to("cpu", dtype if whole.ndim > 1 else None)
        return {name: kept[id(tensor)] for name, tensor in tensors.items() if kept}
