"""Records each step of RL: in the run folder, on the screen and with the trackers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from sparring.errors import SparringError
from sparring.progress import Observer
from sparring.runs.checkpoints import RunState, step_name
from sparring.runs.episodes import write_episodes
from sparring.runs.folder import RunFolder
from sparring.training.batch import Batch
from sparring.training.model import LoadedModel
from sparring.training.trackers import Track
from sparring.types import Metrics


@dataclass
class StepLogger:
    """Writes a step's episodes and metrics, and marks it as done."""

    model: LoadedModel
    run: RunFolder
    state: RunState
    observer: Observer
    track: Track
    _logged: tuple[float, int] = (0.0, 0)  # the time and the tokens computed, at the last step

    def __call__(self, batch: Batch, more: Sequence[Metrics]) -> None:
        step = batch.plan.step
        # Steps that overlap on a cluster count nothing twice.
        began, tokens = max((batch.plan.started, batch.tokens_before), self._logged)
        self._logged = now, computed = time.monotonic(), self.model.backend.tokens_computed
        metrics = {"step": step} | batch.metrics()
        metrics |= {"tokens_computed": computed - tokens, "seconds": round(now - began, 3)}
        for part in more:
            if taken := metrics.keys() & part.keys():
                raise SparringError(
                    f"there is a metric '{min(taken)}' already. Rename the method's."
                )
            metrics |= part
        stored = [one.stored for one in batch.rollouts]
        write_episodes(self.run.episode_file(step_name(step)), stored, self.model.config.env.redact)
        self.run.append_metrics(metrics)
        self.state.step = step
        self.observer.step(metrics)
        self.track("", metrics)
        for warning in batch.warnings():
            self.observer.note(warning)
