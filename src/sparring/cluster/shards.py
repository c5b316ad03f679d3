"""One of several engines among which FSDP2 divides the weights, gradients and optimiser."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import distribute_tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from sparring.cluster.replicas import Replica, unsharded
from sparring.engine import hardware, tuning
from sparring.engine.learner import Learner, loss_of
from sparring.engine.policy import Policy
from sparring.engine.settings import EngineSettings
from sparring.engine.terms import NOTHING_KNOWN, Known, Piece, Scorer
from sparring.errors import SparringError
from sparring.segments import LossTerm, Segment

T = TypeVar("T")
_IDLE = [LossTerm((Segment((0,), (0,)),), lambda logprobs_T: 0 * logprobs_T.sum())]


class Shard(Replica):
    """An engine with one shard of the model. The whole model must fit a device while it loads."""

    def __init__(self, model: Any, settings: EngineSettings, note: Callable[[str], None]) -> None:
        super().__init__(model, settings, note)
        shards = distributed.get_world_size()
        self.policy.norms, self.policy.swiglus = {}, {}
        self._set_budget(hardware.choose_budget(settings, self.policy.device, model, shards))
        self.learner = _LockstepLearner(self.policy, self.learner.scorer, _shard(self.policy))

    def within_memory(self, work: Callable[[], T]) -> T:
        """Fail if memory runs out, since one rank cannot retry while the others go on."""
        try:
            return work()
        except (MemoryError, RuntimeError) as error:
            if not hardware.is_out_of_memory(error):
                raise
            raise SparringError(
                f"a learner ran out of memory. Set 'engine.memory_mb' below {self.budget >> 20} "
                "or add learners, then continue with --resume."
            ) from None

    def frozen(self, folder: Path) -> Callable[[Sequence[Segment], float], list[Tensor]]:
        reference = self._read(folder)

        def score(segments: Sequence[Segment], temperature: float) -> list[Tensor]:
            # FSDP holds views of the shards, so their contents are swapped, not the tensors.
            own = [weight.detach().clone() for weight in self.learner.weights.values()]
            self._assign(reference)
            try:
                return self.score(segments, temperature)
            finally:
                self._assign(own)

        return score

    def load_weights(self, folder: Path) -> None:
        self.learner.reset_optimizer()
        self._assign(self._read(folder))

    def _add_gradients(self) -> None:
        """FSDP has already summed them."""

    def _read(self, folder: Path) -> list[Tensor]:
        stored = tuning.read_trained_weights(self._model, folder)
        return [_part(stored[name], w) for name, w in tuning.trained_weights(self._model).items()]

    @torch.no_grad()
    def _assign(self, parts: Sequence[Tensor]) -> None:
        for weight, part in zip(self.learner.weights.values(), parts, strict=True):
            weight.copy_(part)


class _Pass(nn.Module):
    """FSDP's root. The tree calls the output layer apart from the rest, so this spans both."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], T]) -> T:
        return work()


class _LockstepLearner(Learner):
    """A learner whose ranks make equally many passes, since each pass gathers from them all."""

    def __init__(self, policy: Policy, scorer: Scorer, root: _Pass) -> None:
        super().__init__(policy, scorer)
        self._root, self._device = root, policy.device

    def backward(self, terms: Sequence[LossTerm], known: Known = NOTHING_KNOWN) -> float:
        def forward(batch: Sequence[LossTerm]) -> Tensor:
            return loss_of(self.scorer.one_pass(batch))

        self._root.zero_grad()
        total = 0.0
        for batch in self._passes(terms):
            loss = self._root(partial(forward, batch))
            (loss * distributed.get_world_size()).backward()  # FSDP averages; terms add up
            total += loss.item()
        return total

    def load_optimizer_state(self, tensors: dict[str, Tensor]) -> None:
        weight_of = {key: self.weights[key.rpartition("/")[0]] for key in tensors}
        super().load_optimizer_state(
            {key: _part(one, weight_of[key]) if one.ndim else one for key, one in tensors.items()}
        )

    def _pieces(self, terms: Sequence[LossTerm]) -> Iterator[Piece]:
        return (self._root(partial(self.scorer.one_pass, batch)) for batch in self._passes(terms))

    def _norm(self, gradients: list[Tensor]) -> Tensor:
        return unsharded(super()._norm(gradients))

    def _passes(self, terms: Sequence[LossTerm]) -> list[Sequence[LossTerm]]:
        own = self.scorer.passes(terms)
        most = torch.tensor(len(own), device=self._device)
        distributed.all_reduce(most, distributed.ReduceOp.MAX)
        return [*own, *[_IDLE] * (int(most) - len(own))]


def _shard(policy: Policy) -> _Pass:
    mesh = init_device_mesh(policy.device.type, (distributed.get_world_size(),))
    # Autocast's own copies of the gathered weights would all be kept for the backward pass.
    precision = MixedPrecisionPolicy(policy.dtype, torch.float32, cast_forward_inputs=False)
    root = _Pass(policy.model)
    layers = [one for one in root.modules() if isinstance(one, GradientCheckpointingLayer)]
    for module in [*layers, root]:
        fully_shard(module, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
    return root


def _part(whole: Tensor, like: Any) -> Tensor:
    return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)
