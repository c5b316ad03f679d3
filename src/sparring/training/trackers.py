"""Sends each step's metrics to TensorBoard or Weights & Biases as well."""

import importlib
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from typing import Any

from sparring.errors import SparringError, describe, missing_extra
from sparring.runs.files import read_json, write_json
from sparring.runs.folder import RunFolder
from sparring.training.config_files import flatten
from sparring.training.settings import LogSettings

Track = Callable[[dict[str, Any]], None]
_Send = Callable[[int, dict[str, float]], None]


def require_trackers(settings: LogSettings) -> None:
    """Refuse a tracker that is not installed."""
    for name, wanted in (("tensorboard", settings.tensorboard), ("wandb", settings.wandb)):
        if wanted and find_spec(name) is None:
            raise missing_extra(f"'log.{name}'", name)


@contextmanager
def open_trackers(settings: LogSettings, run: RunFolder) -> Iterator[Track]:
    """What to call with each step's metrics. Only numbers are sent, never episodes."""
    with ExitStack() as stack:
        senders = [stack.enter_context(_tensorboard(run))] if settings.tensorboard else []
        senders += [stack.enter_context(_wandb(settings.wandb, run))] if settings.wandb else []

        def track(metrics: dict[str, Any]) -> None:
            numbers = {
                name.replace(".", "/"): value
                for name, value in flatten(metrics).items()
                if isinstance(value, int | float) and name != "step"
            }
            for send in senders:
                send(metrics["step"], numbers)

        yield track


@contextmanager
def _tensorboard(run: RunFolder) -> Iterator[_Send]:
    from torch.utils.tensorboard import SummaryWriter

    redone_from = (run.checkpoints.state().step or 0) + 1
    with closing(SummaryWriter(run.path / "tensorboard", purge_step=redone_from)) as writer:

        def send(step: int, numbers: dict[str, float]) -> None:
            for name, value in numbers.items():
                writer.add_scalar(name, value, step)
            writer.flush()

        yield send


@contextmanager
def _wandb(project: str, run: RunFolder) -> Iterator[_Send]:
    wandb = importlib.import_module("wandb")
    id_file = run.path / "wandb.json"  # so that a resumed run continues its own charts
    if not id_file.exists():
        write_json(id_file, {"id": secrets.token_hex(8)})
    try:
        session = wandb.init(
            project=project,
            name=run.path.name,
            id=read_json(id_file)["id"],
            resume="allow",
            settings=wandb.Settings(console="off"),  # tools may print anything
        )
    except wandb.Error as error:
        raise SparringError(f"Weights & Biases did not start ({describe(error):.200}).") from None
    with session:
        yield lambda step, numbers: session.log(numbers, step=step, commit=True)
