"""A model, loaded and ready to play."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from sparring.cluster.player import ClusterPlayer
from sparring.engine.engine import Engine
from sparring.engine.tuning import open_for_training
from sparring.envs.replay import ReadyTask
from sparring.evaluation.playing import play_tasks
from sparring.methods.skills.files import bank_of
from sparring.rollout.player import LocalPlayer
from sparring.rollout.reference import demonstrate, has_solution
from sparring.seeds import derive_seed
from sparring.training.adviser import Adviser
from sparring.training.observer import Observer
from sparring.training.setup import Setup
from sparring.types import Episode, Origin

if TYPE_CHECKING:
    from sparring.cluster.engine import ClusterEngine

_TYPICAL_TASKS = 256
VALIDATION_ORDERS = 2  # each computes the tool list again
_TUNING_NAMES = {"full": "all weights", "lora": "LoRA", "qlora": "QLoRA"}


class LoadedAgent:
    """A setup with weights loaded: what training and evaluation both play with."""

    def __init__(
        self,
        setup: Setup,
        weights: str,
        observer: Observer,
        *,
        resuming: bool = False,
        cluster: "ClusterEngine | None" = None,
    ) -> None:
        self._setup = setup
        settings, seed = setup.config.engine, derive_seed(setup.config.seed, "adapter")
        table = setup.referee, setup.grader, setup.loop, setup.template
        self.engine: Engine | ClusterEngine
        self.player: LocalPlayer
        if cluster:
            cluster.load(weights, settings, seed, anew=not resuming)
            self.engine, self.player = cluster, ClusterPlayer(*table, cluster.sampler)
        else:
            model = open_for_training(weights, settings, seed, anew=not resuming)
            self.engine = Engine(model, settings, observer.note)
            self.player = LocalPlayer(*table, self.engine.sampler)
        self.adviser: Adviser | None = None
        if skills := setup.config.skills:
            bank = bank_of(weights, None if resuming else skills.bank)
            self.adviser = Adviser(skills, bank, (setup.template, self.engine.score))
        solved = list(islice(filter(has_solution, setup.splits["tasks"]), _TYPICAL_TASKS))
        self._has_references = bool(solved)
        self._expect(demonstrate(setup.template, ready) for ready in solved)

    def save(self, folder: Path) -> None:
        """Write all that the agent has learnt."""
        self.engine.save(folder)
        self._setup.tokenizer.save_pretrained(folder)
        if self.adviser:
            self.adviser.save(folder)

    def go_back_to(self, folder: Path) -> None:
        """Take the weights and skills of a checkpoint, with a fresh optimiser."""
        self.engine.load_weights(folder)
        if self.adviser:
            self.adviser.load(folder)

    def advise(self, tasks: Sequence[ReadyTask]) -> Sequence[ReadyTask]:
        """The tasks with their skills, if there is a bank."""
        return self.adviser.advise(tasks) if self.adviser else tasks

    def remember(self, episodes: Iterable[Episode]) -> None:
        """Guess ahead from the last step's episodes, unless references do that better."""
        # Redacted episodes are stored without tokens, so a resumed run could not guess the same.
        if not self._has_references and not self._setup.config.env.redact:
            self._expect(episode for episode in episodes if episode.origin == Origin.BASE)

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
        return self.engine.facts() | {"call_format": self._setup.template.call_format.name}

    def evaluate(self, tasks: Sequence[ReadyTask], *, validating: bool = False) -> list[Episode]:
        """Play the tasks as `[eval]` says."""
        config, settings = self._setup.config, self._setup.config.eval
        if validating and config.train.shuffle_tools:
            # On one order alone, the best checkpoint is often one that leans on that order.
            settings = settings.model_copy(update={"shuffle_tools": True})
        orders = VALIDATION_ORDERS if validating else None
        episodes = self.engine.within_memory(
            lambda: play_tasks(self.player, self.advise(tasks), settings, config.seed, orders)
        )
        self.engine.sampler.forget()  # a run resumed here would start with an empty cache too
        return episodes

    def _expect(self, episodes: Iterable[Episode]) -> None:
        self.engine.expect(segment for episode in episodes for segment in episode.segments)
