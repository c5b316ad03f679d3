"""One of several engines that each hold the whole model and compute a part of the gradient."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, distributed

from sparring.cluster.weights import Packed, pack
from sparring.engine import tuning
from sparring.engine.engine import OPTIMIZER_FILE, Engine
from sparring.segments import LossTerm


class Replica(Engine):
    """An engine on one rank. Every rank makes every call, and only the first writes files."""

    def backward(self, terms: Sequence[LossTerm]) -> float:
        """Sum the ranks' gradients, since terms already carry the whole batch's normalisation."""
        loss = super().backward(terms)
        self._add_gradients()
        return loss

    def export(self) -> Packed:
        """The trained weights, for the workers."""
        return pack(self._gathered(self.learner.weights, self.policy.dtype))

    def export_to(self, folder: Path) -> None:
        """Write the weights for vLLM."""
        self._save_model(folder, self.policy.dtype)

    def save(self, folder: Path) -> None:
        # Before any write, whose failure would leave the other ranks waiting.
        state = self._gathered(self.learner.optimizer_state())
        self._save_model(folder)
        if not distributed.get_rank():
            save_file(state, folder / OPTIMIZER_FILE)

    def _save_model(self, folder: Path, dtype: torch.dtype | None = None) -> None:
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
        weights = self.learner.weights.values()
        for pending in [distributed.all_reduce(weight.grad, async_op=True) for weight in weights]:
            pending.wait()

    def _gathered(
        self, tensors: Mapping[str, Tensor], dtype: torch.dtype | None = None
    ) -> dict[str, Tensor]:
        """Whole tensors on the first rank's CPU, with tied ones still tied. Others get nothing."""
        kept: dict[int, Tensor] = {}
        for key, tensor in {id(tensor): tensor for tensor in tensors.values()}.items():
            whole = unsharded(tensor.detach())
            if not distributed.get_rank():
                kept[key] = whole.to("cpu", dtype if whole.ndim > 1 else None)
        return {name: kept[id(tensor)] for name, tensor in tensors.items() if kept}


def unsharded(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
