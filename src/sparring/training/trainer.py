"""Takes a run through warm start, reinforcement and preferences, and evaluates each."""

import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from sparring.config.stages import DpoSettings, SftSettings
from sparring.errors import LearnerLost
from sparring.progress import Observer
from sparring.runs import machine
from sparring.runs.checkpoints import step_name
from sparring.runs.episodes import read_episodes
from sparring.runs.folder import RunFolder
from sparring.segments import LossTerm
from sparring.training.evaluations import Evaluations
from sparring.training.interrupts import Interrupted, Interrupts
from sparring.training.logger import StepLogger
from sparring.training.model import LoadedModel
from sparring.training.preferences import Preferences
from sparring.training.schedule import learning_rate
from sparring.training.stages import Stages
from sparring.training.step import GRPOStep
from sparring.training.trackers import Track
from sparring.training.validating import has_stalled
from sparring.training.warm_start import WarmStart

_SAVED_ANYWAY = 128  # steps of a long warm start, between its validations


class Trainer:
    """Takes a run from its last checkpoint, or from nothing, to its summary."""

    def __init__(
        self,
        model: LoadedModel,
        stages: Stages,
        run: RunFolder,
        observer: Observer,
        track: Track,
        started: float,
        make_step: Callable[..., GRPOStep] = GRPOStep,
        on_save: Callable[[], None] = lambda: None,
    ) -> None:
        self._model, self._setup, self._config = model, model.setup, model.config
        self._stages, self._run, self._observer = stages, run, observer
        self._track, self._on_save = track, on_save
        self._evaluations = Evaluations(model.setup, model, run, observer, track)
        self._interrupts = Interrupts()
        self._state = state = run.checkpoints.state()
        self._started = started - state.seconds
        start = run.checkpoints.folder / step_name(self._config.lead_in_steps)
        reference = cache(lambda: model.backend.frozen(start))
        log = StepLogger(model, run, state, observer, track)
        self._step = make_step(model, stages.methods, state, log, self._interrupts, reference)
        if last := run.checkpoints.last():
            model.backend.load_optimizer(last)
            for method in stages.methods:
                method.load(last)
            observer.note(f"Resuming from {last}")
        run.checkpoints.prune(keep_step=self._config.reference_step)
        run.rewind(self._state.step or 0)
        if (played := run.episode_file(step_name(self._state.step or 0))).exists():
            model.draft_from(read_episodes(played))  # drafts shape batches, and so the rounding

    def train(self) -> dict[str, Any]:
        """Run the stages that remain, and return the summary, which is not stored yet."""
        with self._stoppable():
            scores = self._until_reinforcement()
            self._reinforce()
            if self._stages.preferences:
                scores["grpo"] = self._prefer(self._stages.preferences)
            return self._finish(scores)

    def warm_up(self) -> dict[str, Any]:
        """Stop where RL would start, with a checkpoint that other runs can begin from."""
        with self._stoppable():
            scores = self._until_reinforcement()
            self._save()
            return {"eval": scores}

    @contextmanager
    def _stoppable(self) -> Iterator[None]:
        with self._interrupts, closing(self._step):
            try:
                yield
            except (Interrupted, LearnerLost) as error:
                if isinstance(error, LearnerLost) and not self._interrupts.requested:
                    raise
                raise Interrupted(self._stop()) from None

    def _stop(self) -> str:
        """Save, and return what to tell the user."""
        command = shlex.join(["sparring", "train", "--out", str(self._run.path), "--resume"])
        try:
            self._step.catch_up()
            self._save()
        except LearnerLost:  # the same signal may have ended them
            return f"Stopped, too late to save. Continue from the last checkpoint with: {command}"
        return f"Stopped and saved. Continue with: {command}"

    def _until_reinforcement(self) -> dict[str, Any]:
        tasks = self._setup.eval_tasks
        scores = {"base": self._evaluations.score("base", tasks)}
        if self._stages.warm_start:
            self._imitate(self._stages.warm_start)
        scores["sft"] = (
            self._evaluations.score("sft", tasks) if self._config.sft else scores["base"]
        )
        if self._state.step is None:
            with self._interrupts.deferred():
                self._model.backend.reset_optimizer()
                self._state.step = 0
        return scores

    def _imitate(self, warm_start: WarmStart) -> None:
        settings, state = warm_start.settings, self._state
        warm_start.complete(self._observer, self._run)
        self._observer.begin("Warm start", state.sft_step, settings.steps)
        terms = partial(warm_start.terms, advisor=self._model.advisor)
        every = self._config.train.checkpoint_every
        validated = warm_start.validated_steps if "validation_tasks" in self._setup.splits else []
        while True:
            if state.sft_step in validated:
                self._evaluations.validate_imitation(state)
            stalled = has_stalled(state.sft_validation, settings.patience)
            if stalled or state.sft_step >= settings.steps:
                break
            is_due = state.sft_step in validated if validated else state.sft_step % every == 0
            if state.sft_step and (is_due or state.sft_step % _SAVED_ANYWAY == 0):
                self._save()
            with self._update(settings, state.sft_step + 1, terms):
                state.sft_step += 1
        if state.imitated != state.name:
            self._observer.note(f"The warm start was best at {state.imitated}.")
            self._model.go_back_to(self._run.checkpoints.folder / state.imitated)
        self._evaluations.reuse(f"validation-{state.imitated}", f"validation-{step_name(0)}")

    def _prefer(self, preferences: Preferences) -> dict[str, Any]:
        """Train RL's result on the pairs, and return the score that it had."""
        settings, state, backend = preferences.settings, self._state, self._model.backend
        start = self._run.checkpoints.folder / state.reinforced
        if not state.dpo:
            self._model.go_back_to(start)
        score = self._evaluations.score(state.reinforced, self._setup.eval_tasks)
        if len(state.dpo) < settings.steps:
            if left_out := preferences.rejected:
                self._observer.note(f"Pairs left out: {len(left_out)}. The first is {left_out[0]}")
            terms = partial(preferences.terms, backend.frozen(start))
            self._observer.begin("Preferences", len(state.dpo), settings.steps)
            for step in range(len(state.dpo) + 1, settings.steps + 1):
                with self._update(settings, step, terms) as metrics:
                    state.dpo.append(metrics | preferences.metrics())
                if step % self._config.train.checkpoint_every == 0 and step < settings.steps:
                    self._save()
            self._save()
        return score

    @contextmanager
    def _update(
        self, settings: SftSettings | DpoSettings, step: int, terms: Callable[[int], list[LossTerm]]
    ) -> Iterator[dict[str, float]]:
        """Take a step of SFT or DPO. The caller counts it in the block, safe from signals."""
        started, backend = time.monotonic(), self._model.backend
        metrics = {"step": step, "loss": backend.backward(terms(step))}
        with self._interrupts.deferred():
            backend.step(learning_rate(settings, step), self._config.train.max_grad_norm)
            yield metrics
        self._track("sft" if isinstance(settings, SftSettings) else "dpo", metrics)
        self._observer.step(metrics | {"seconds": time.monotonic() - started})

    def _reinforce(self) -> None:
        settings, state = self._config.train, self._state
        if state.dpo:
            return
        done = state.step or 0
        self._observer.begin("Training", done, settings.steps)
        for step in range(done, settings.steps + 1):
            if step > done:
                self._step.run(step)
            ends_a_phase = step in (self._config.lead_in_steps, settings.steps)
            if step % settings.checkpoint_every == 0 or ends_a_phase:
                self._step.catch_up()
                self._evaluations.validate_reinforcement(state, step)
                self._save()
                if step < settings.steps and (
                    reason := self._evaluations.reason_to_stop(state, step)
                ):
                    self._observer.note(f"RL stops at step {step}, since {reason}.")
                    break

    def _save(self) -> None:
        def write_model(folder: Path) -> None:
            self._model.save(folder)
            for method in self._stages.methods:
                method.save(folder)

        with self._interrupts.deferred():
            self._update_costs()
            self._run.checkpoints.save(self._state, write_model)
            self._run.checkpoints.prune(keep_step=self._config.reference_step)
            self._on_save()

    def _update_costs(self) -> None:
        self._state.seconds = round(time.monotonic() - self._started, 1)
        self._state.peak_memory_mb = max(self._state.peak_memory_mb, machine.peak_memory_mb())

    def _finish(self, scores: dict[str, Any]) -> dict[str, Any]:
        final = self._state.final
        if final != self._state.name:
            self._model.go_back_to(self._run.checkpoints.folder / final)
        if final == step_name(0):
            self._evaluations.reuse("sft" if self._config.sft else "base", final)
        scores["final"] = self._evaluations.score(final, self._setup.eval_tasks)
        extras = self._setup.extra_splits
        extra_scores = {
            name: self._evaluations.score(f"{name}-{final}", extras[name]) for name in extras
        }
        self._update_costs()
        summary = {
            "run": str(self._run.path),
            "eval": scores,
            "extra_eval": extra_scores,
            "held_out": "eval_tasks" in self._setup.splits,
            "validation": self._state.validation,
            "sft_validation": self._state.sft_validation,
            "sft_steps": self._state.sft_step,
            "steps": self._state.step,
            "planned_steps": self._config.train.steps,
            "final_checkpoint": final,
            **({"dpo": self._state.dpo} if self._state.dpo else {}),
            "seconds": self._state.seconds,
            "peak_memory_mb": self._state.peak_memory_mb,
            "versions": machine.versions(),
            "hardware": machine.hardware() | self._model.facts(),
        }
        for method in self._stages.methods:
            summary |= {k: value for k, value in method.summary().items() if k not in summary}
        return summary
