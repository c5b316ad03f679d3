"""How a training method plugs into the loop. docs/extending.md has a whole example."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from sparring.errors import SparringError
from sparring.prepare.setup import Setup
from sparring.reporting.panels import Panel
from sparring.runs.files import read_json, write_json
from sparring.runs.folder import RunFolder
from sparring.segments import LossTerm
from sparring.settings import Settings
from sparring.training.batch import Batch, Plan, Play, Requests, Rollouts
from sparring.training.model import LoadedModel

Value = TypeVar("Value")


class Method:
    """Override the hooks that you need. Each default does nothing.

    A step calls `plan`, `rollout`, `losses` and `commit`, in that order. Only `commit` may change
    the method's state: sampling is repeated if memory runs out, and Ctrl-C saves a checkpoint
    in the middle of a step. Derive random draws from a request's seed or the step's number.
    """

    Options: ClassVar[type[Settings]] = Settings
    """The schema of its table of settings."""

    def __init__(self, name: str, options: Any, setup: Setup) -> None:
        self.name, self.options, self.setup = name, options, setup
        self.state: dict[str, Any] = {}
        """JSON values, which are saved with each checkpoint and restored on resuming."""

    def check(self) -> None:
        """Read any files, and raise InputError if the method cannot work. No model is loaded."""

    def attach(
        self, model: LoadedModel, run: RunFolder | None, note: Callable[[str], None]
    ) -> None:
        """Not a hook. Sets `model`, `run` (None in a probe) and `note`, which shows a line."""
        self.model, self.run, self.note = model, run, note
        self.start()

    def start(self) -> None:
        """Take whatever needs the loaded model."""

    def sft_losses(self, step: int) -> list[LossTerm]:
        """Terms to add to a step of the warm start."""
        return []

    def plan(self, plan: Plan) -> Plan:
        """Return the plan, or a copy with other tasks, another rate or other GRPO settings."""
        return plan

    def rollout(self, plan: Plan, play: Play, requests: Requests) -> list[Rollouts]:
        """Wrap sampling: change each task's requests, call `play`, and change what it returns."""
        return play(requests)

    def losses(self, batch: Batch) -> list[LossTerm]:
        """Terms to add to GRPO's, in the step's first update."""
        return []

    def commit(self, batch: Batch) -> dict[str, Any]:
        """Update the method's state, and return JSON values for the step's line of metrics."""
        return {}

    def save(self, folder: Path) -> None:
        """Write the method's state into a checkpoint."""
        if self.state:
            write_json(folder / f"method-{self.name}.json", {"state": self.state})

    def load(self, folder: Path) -> None:
        """Restore it from a checkpoint, which may be from before the method had any."""
        if (file := folder / f"method-{self.name}.json").exists():
            self.state = read_json(file)["state"]

    def summary(self) -> dict[str, Any]:
        """Entries for the finished run's summary."""
        return {}

    def close(self) -> None:
        """Release whatever `start` took."""

    @staticmethod
    def panels(run: RunFolder) -> Iterable[Panel]:
        """Charts and tables for the report, at every checkpoint, even before the first step."""
        return []


def returned(method: Method, hook: str, value: Value, kind: type) -> Value:
    """What a hook returned, or an error that names the hook."""
    if not isinstance(value, kind):
        raise fault(method, hook, f"returned {value!r:.40}, not a {kind.__name__}")
    return value


def fault(method: Method, hook: str, problem: str) -> SparringError:
    """The error for a hook that broke its contract."""
    return SparringError(f"{type(method).__name__}.{hook} {problem}.")
