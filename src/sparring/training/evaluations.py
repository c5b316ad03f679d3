"""A run's evaluations: each is played once, and kept in its folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparring.envs.replay import PreparedTask
from sparring.evaluation.scores import assess
from sparring.prepare.setup import Setup
from sparring.progress import Observer
from sparring.runs.checkpoints import RunState, sft_name, step_name
from sparring.runs.episodes import read_episodes, write_episodes
from sparring.runs.files import write_whole
from sparring.runs.folder import RunFolder
from sparring.training.model import LoadedModel
from sparring.training.trackers import Track
from sparring.training.validating import ValidationEntry, beats, entry_of, has_stalled
from sparring.types import Episode


@dataclass(frozen=True)
class Evaluations:
    """Reads an evaluation from the run folder, or else plays it with the present weights."""

    setup: Setup
    model: LoadedModel
    run: RunFolder
    observer: Observer
    track: Track

    def score(self, name: str, tasks: Sequence[PreparedTask]) -> dict[str, Any]:
        """Score held-out tasks."""
        score = assess(self._episodes(name, tasks))
        self.observer.note(f"Success ({name}): {score['success']:.2f} on {score['tasks']} tasks")
        return score

    def reuse(self, done: str, wanted: str) -> None:
        """Copy an evaluation to another name, where the weights are the same."""
        source, target = (self.run.episode_file(f"eval-{name}") for name in (done, wanted))
        if source.exists() and not target.exists():
            write_whole(target, source.read_bytes())

    def validate_imitation(self, state: RunState) -> None:
        """Record the warm start's latest step. It is eligible unless its best so far beats it."""
        record, step = state.sft_validation, state.sft_step
        if all(entry["step"] != step for entry in record):
            episodes = self._validation(sft_name(step))
            is_worse = record and beats(self._validation(state.imitated), episodes)
            self._enter("sft_validation", record, entry_of(step, episodes, eligible=not is_worse))

    def validate_reinforcement(self, state: RunState, step: int) -> None:
        """Record a step of RL. It is eligible only if it beats RL's start."""
        record = state.validation
        if "validation_tasks" in self.setup.splits and all(e["step"] != step for e in record):
            episodes = self._validation(step_name(step))
            eligible = not record or beats(episodes, self._validation(step_name(0)))
            self._enter("validation", record, entry_of(step, episodes, eligible=eligible))

    def reason_to_stop(self, state: RunState, step: int) -> str | None:
        """Why RL should end at a step that has been validated, if it should."""
        config = self.setup.config
        if not (config.train.patience and state.validation) or step < config.lead_in_steps:
            return None
        grader = self.setup.grader
        if grader.reward.maximum is not None and all(
            map(grader.is_perfect, self._validation(step_name(step)))
        ):
            return "every validation task is passed"
        is_stalled = has_stalled(state.validation, config.train.patience)
        return "it gains nothing more" if is_stalled else None

    def _enter(self, curve: str, record: list[ValidationEntry], entry: ValidationEntry) -> None:
        self.observer.note(f"Validation at step {entry['step']}: success {entry['success']:.2f}")
        record.append(entry)
        self.track(curve, entry)

    def _validation(self, checkpoint: str) -> list[Episode]:
        tasks = self.setup.splits["validation_tasks"]
        return self._episodes(f"validation-{checkpoint}", tasks, validating=True)

    def _episodes(
        self, name: str, tasks: Sequence[PreparedTask], *, validating: bool = False
    ) -> list[Episode]:
        path = self.run.episode_file(f"eval-{name}")
        if not path.exists():
            if not validating:
                self.observer.begin(f"Evaluating ({name})")
            episodes = self.model.evaluate(tasks, validating=validating)
            write_episodes(path, [[episode] for episode in episodes], self.setup.config.env.redact)
        return read_episodes(path)
