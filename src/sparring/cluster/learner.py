"""What runs in a learner's process."""

import socket
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed

from sparring.cluster.process import Process
from sparring.cluster.replicas import Replica
from sparring.engine.settings import EngineSettings
from sparring.engine.tuning import open_for_training
from sparring.errors import LearnerLost
from sparring.segments import LossTerm, Segment

# A rank with little to do waits this long for one with much. A dead one is noticed at once.
_LONGEST_WAIT = timedelta(hours=2)


class LearnerProcess(Process):
    """One learner rank. Tensors come and go on the CPU."""

    lost_error = LearnerLost
    engine: Replica

    def listen(self, host: str) -> int:
        """Open the port at which the ranks meet. Left alone, PyTorch listens on every address."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server((host, 0), family=family)
        return int(self._socket.getsockname()[1])

    def join(self, rank: int, ranks: int, host: str, port: int, backend: str) -> None:
        """Join the process group, and wait for all the other ranks."""
        own = None if rank else self._socket.detach()
        store = distributed.TCPStore(  # type: ignore[attr-defined]
            host, port, ranks, not rank, master_listen_fd=own
        )
        distributed.init_process_group(
            backend, store=store, rank=rank, world_size=ranks, timeout=_LONGEST_WAIT
        )

    def load(
        self, source: str, settings: EngineSettings, seed: int, anew: bool, shards: int
    ) -> tuple[dict[str, str], str | None]:
        """Open the model. Returns the engine's facts, and why it takes the plain path."""
        model = open_for_training(source, settings, seed, anew=anew, shards=shards)
        if shards > 1:
            from sparring.cluster.shards import Shard  # FSDP takes a second to import

            self.engine = Shard(model, settings, self.notes.append)
        else:
            self.engine = Replica(model, settings, self.notes.append)
        self._frozen: dict[Path, Callable[[Sequence[Segment], float], list[Tensor]]] = {}
        return self.engine.facts(), self.engine.plain_reason

    def backward(self, terms: Sequence[LossTerm]) -> tuple[float, list[dict[str, Any]]]:
        """Returns the terms' loss, and each loss object's attributes for the driver's copy."""
        states = [vars(term.loss) for term in terms]
        for state in states:
            state |= _moved(state, self.engine.policy.device)
        return self.engine.backward(terms), _moved(states, torch.device("cpu"))

    def freeze(self, folder: Path) -> None:
        """Hold a checkpoint's weights beside the present ones, instead of any that were held."""
        self._frozen = {folder: self.engine.frozen(folder)}

    def score(self, segments: Sequence[Segment], temperature: float, under: Path) -> list[Tensor]:
        """Log-probabilities under the checkpoint that `freeze` holds."""
        scores: list[Tensor] = _moved(self._frozen[under](segments, temperature), "cpu")
        return scores

    def tell_engine(self, method: str, *arguments: Any) -> Any:
        return getattr(self.engine, method)(*arguments)


def _moved(value: Any, device: torch.device | str) -> Any:
    """Copy a value's tensors to a device. A view would be sent with its whole storage."""
    if isinstance(value, dict):
        return {key: _moved(item, device) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, device) for item in value]
    return value.detach().to(device, copy=True) if isinstance(value, Tensor) else value
