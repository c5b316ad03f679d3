"""The `checkpoints` folder of a run."""

import dataclasses
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from safetensors import SafetensorError

from sparring.runs.files import PARTIAL, flush, read_json, write_json, writing

_STATE_FILE = "state.json"
_STAGES = ("sft", "step", "dpo")
_NAME = re.compile(rf"({'|'.join(_STAGES)})-(\d+)")


@dataclass
class RunState:
    """How far a run has come. Random draws derive from these counters and need no saving."""

    sft_step: int = 0
    step: int | None = None  # None until reinforcement learning starts
    tasks_drawn: int = 0
    seconds: float = 0.0
    peak_memory_mb: int = 0
    validation: list[dict[str, float]] = field(default_factory=list)
    dpo: list[dict[str, float]] = field(default_factory=list)  # each of its steps' metrics
    sft_validation: list[dict[str, float]] = field(default_factory=list)

    @property
    def name(self) -> str:
        if self.dpo:
            return f"dpo-{len(self.dpo):06d}"
        return sft_name(self.sft_step) if self.step is None else step_name(self.step)

    @property
    def imitated(self) -> str:
        """The name of the warm start's result: its latest checkpoint that no earlier one beats."""
        steps = [int(score["step"]) for score in self.sft_validation if score["eligible"]]
        return sft_name(max(steps, default=self.sft_step))

    @property
    def reinforced(self) -> str:
        """The name of RL's result: the best checkpoint that beats its start, the later in a tie."""
        eligible = [score for score in self.validation if score.get("eligible", True)]
        ranked = [(score["success"], score["reward"], score["step"]) for score in eligible]
        return step_name(int(max(ranked)[2]) if ranked else self.step or 0)

    @property
    def final(self) -> str:
        return self.name if self.dpo or self.step is None else self.reinforced


def sft_name(step: int) -> str:
    return f"sft-{step:06d}"


def step_name(step: int) -> str:
    """The name of the checkpoint after an RL step. Step 0 is where RL starts."""
    return f"step-{step:06d}"


class Checkpoints:
    """Saves and prunes checkpoints. One has its name only while it is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def last(self) -> Path | None:
        return next(reversed(self._all()), None)

    def state(self) -> RunState:
        """The state saved with the newest checkpoint, or that of a new run."""
        last = self.last()
        return RunState(**read_json(last / _STATE_FILE)) if last else RunState()

    def final(self) -> Path | None:
        """The checkpoint that is the run's result so far."""
        return self.last() and self.folder / self.state().final

    def save(self, state: RunState, write_model: Callable[[Path], None]) -> None:
        """Add the checkpoint of `state`. If its weights are there already, update the rest."""
        path = self.folder / state.name
        if path.exists():
            write_json(path / _STATE_FILE, dataclasses.asdict(state))
            return
        partial = path.with_suffix(PARTIAL)
        with writing(path, SafetensorError):
            try:
                partial.mkdir(parents=True)
                write_model(partial)
                write_json(partial / _STATE_FILE, dataclasses.asdict(state))
                for written in [*partial.rglob("*"), partial]:
                    flush(written)
                partial.rename(path)
                flush(self.folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)

    def prune(self, *, keep_step: int | None) -> None:
        """Delete all but the newest, the stage's best and, if asked, that of one more step."""
        state = self.state()
        best = state.imitated if state.step is None else state.reinforced
        kept = {self.last(), self.folder / best}
        kept |= set() if keep_step is None else {self.folder / step_name(keep_step)}
        for path in self.folder.glob(f"*{PARTIAL}"):
            shutil.rmtree(path)
        for path in set(self._all()) - kept:
            shutil.rmtree(path.rename(path.with_suffix(PARTIAL)))

    def _all(self) -> list[Path]:
        named = [(_NAME.fullmatch(path.name), path) for path in self.folder.glob("*")]
        ordered = sorted(
            (_STAGES.index(name[1]), int(name[2]), path) for name, path in named if name
        )
        return [path for _, _, path in ordered]
