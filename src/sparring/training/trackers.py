"""Sends each step's metrics to TensorBoard or Weights & Biases as well."""

import importlib
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from typing import Any

from sparring.config.files import flatten
from sparring.config.stages import LogSettings
from sparring.errors import SparringError, describe, missing_extra
from sparring.runs.files import read_json, write_json
from sparring.runs.folder import RunFolder

Track = Callable[[str, dict[str, Any]], None]  # takes a curve's name, which is empty for RL's
_Send = Callable[[str, int, dict[str, float]], None]
_CURVES = ("sft", "sft_validation", "validation", "dpo")  # each counts its own steps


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

        def track(curve: str, metrics: dict[str, Any]) -> None:
            numbers = {
                f"{curve}/{name}".replace(".", "/").lstrip("/"): value
                for name, value in flatten(metrics).items()
                if isinstance(value, int | float) and name != "step"
            }
            for send in senders:
                send(curve, int(metrics["step"]), numbers)

        yield track


@contextmanager
def _tensorboard(run: RunFolder) -> Iterator[_Send]:
    from torch.utils.tensorboard import SummaryWriter

    state = run.checkpoints.state()
    # Dropping the steps that a resumed run does again affects a whole folder.
    done = {"": state.step or 0, "dpo": len(state.dpo)}
    done |= {"validation": done[""], "sft": state.sft_step, "sft_validation": state.sft_step}
    writers: dict[str, SummaryWriter] = {}
    with ExitStack() as stack:

        def send(curve: str, step: int, numbers: dict[str, float]) -> None:
            if curve not in writers:
                writer = SummaryWriter(run.path / "tensorboard" / curve, purge_step=done[curve] + 1)
                writers[curve] = stack.enter_context(closing(writer))
            for name, value in numbers.items():
                writers[curve].add_scalar(name, value, step)
            writers[curve].flush()

        yield send


@contextmanager
def _wandb(project: str, run: RunFolder) -> Iterator[_Send]:
    wandb = importlib.import_module("wandb")
    id_file = run.path / "wandb.json"  # so that a resumed run continues its own charts
    if not id_file.exists():
        write_json(id_file, {"id": secrets.token_hex(8)})
    # Tools may print anything, and the command line, the code and its diff may hold secrets.
    private = {"console": "off", "save_code": False, "disable_code": True, "disable_git": True}
    private |= {"x_disable_meta": True, "x_save_requirements": False}
    command, sys.argv = sys.argv, sys.argv[:1]  # no setting keeps it out of W&B's own logs
    try:
        session = wandb.init(
            project=project,
            name=run.path.name,
            id=read_json(id_file)["id"],
            resume="allow",
            settings=wandb.Settings(**private),
        )
    except wandb.Error as error:
        raise SparringError(f"Weights & Biases did not start ({describe(error):.200}).") from None
    finally:
        sys.argv = command
    with session:
        session.define_metric("*", step_metric="step")
        for curve in _CURVES:
            session.define_metric(f"{curve}/*", step_metric=f"{curve}/step")
        yield lambda curve, step, numbers: session.log(
            numbers | {f"{curve}/step".lstrip("/"): step}
        )
