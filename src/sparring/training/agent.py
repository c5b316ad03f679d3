"""A model, loaded and ready to play."""

from collections.abc import Sequence
from itertools import islice

from sparring.engine.engine import Engine
from sparring.engine.loading import has_adapter
from sparring.engine.tuning import open_for_training
from sparring.envs.replay import ReadyTask
from sparring.evaluation.playing import play_tasks
from sparring.rollout.player import Player
from sparring.rollout.reference import demonstrate, has_solution
from sparring.seeds import derive_seed
from sparring.training.observer import Observer
from sparring.training.setup import Setup
from sparring.types import Episode

_TYPICAL_TASKS = 256
_TUNING_NAMES = {"full": "all weights", "lora": "LoRA", "qlora": "QLoRA"}


class LoadedAgent:
    """A setup with weights loaded: what training and evaluation both play with."""

    def __init__(
        self, setup: Setup, weights: str, observer: Observer, *, resuming: bool = False
    ) -> None:
        self._setup = setup
        settings = setup.config.engine
        if resuming and settings.tuning == "auto" and not has_adapter(weights):
            settings = settings.model_copy(update={"tuning": "full"})  # as the run began
        model = open_for_training(weights, settings, derive_seed(setup.config.seed, "adapter"))
        solved = islice(filter(has_solution, setup.splits["tasks"]), _TYPICAL_TASKS)
        typical = (s for ready in solved for s in demonstrate(setup.arena.template, ready).segments)
        self.engine = Engine(model, settings, typical, observer.note)
        self.player = Player(setup.arena, self.engine.sampler, setup.grader, setup.loop)

    def introduce(self, observer: Observer) -> None:
        """Say how the model is being run."""
        facts = self.facts()
        path = "token tree" if facts["path"] == "tree" else "plain path"
        because = f", because {self.engine.plain_reason}" if self.engine.plain_reason else ""
        observer.note(
            f"{self._setup.config.model}: {facts['device']}, {facts['precision']}, "
            f"{_TUNING_NAMES[facts['tuning']]}, {facts['call_format']} calls, {path}{because}"
        )

    def facts(self) -> dict[str, str]:
        """What the settings left to be chosen at start-up."""
        policy = self.engine.policy
        return {
            "device": policy.device.type,
            "precision": "bf16" if policy.dtype.itemsize == 2 else "fp32",
            "tuning": self.engine.tuning,
            "path": "plain" if self.engine.plain_reason else "tree",
            "call_format": self._setup.arena.template.call_format.name,
        }

    def evaluate(self, tasks: Sequence[ReadyTask], *, validating: bool = False) -> list[Episode]:
        """Play the tasks as `[eval]` says."""
        config, settings = self._setup.config, self._setup.config.eval
        if validating and config.train.shuffle_tools:
            # On one order alone, the best checkpoint is often one that leans on that order.
            settings = settings.model_copy(update={"shuffle_tools": True})
        episodes = self.engine.within_memory(
            lambda: play_tasks(self.player, tasks, settings, config.seed)
        )
        self.engine.sampler.forget()  # a run resumed here would start with an empty cache too
        return episodes
