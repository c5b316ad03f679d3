"""A model that is ready to play, and one that can also be trained."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sparring.config.schema import Config
from sparring.envs.replay import PreparedTask
from sparring.evaluation.playing import play_tasks
from sparring.prepare.setup import Setup
from sparring.rollout.reference import demonstrate, has_solution
from sparring.rollout.runner import LocalRunner, RolloutRunner
from sparring.training.advisor import Advisor
from sparring.training.backend import Backend
from sparring.types import Episode, Origin

_TYPICAL_TASKS = 256
VALIDATION_ORDERS = 2  # each computes the tool list again
_TUNING_NAMES = {"full": "all weights", "lora": "LoRA", "qlora": "QLoRA"}


@dataclass
class PlayableModel:
    """A local model or a server, with its tips."""

    config: Config
    runner: RolloutRunner
    advisor: Advisor

    def evaluate(self, tasks: Sequence[PreparedTask]) -> list[Episode]:
        """Play the tasks as `[eval]` says."""
        config = self.config
        return play_tasks(self.runner, self.advisor.advise(tasks), config.eval, config.seed)


class LoadedModel(PlayableModel):
    """A model whose weights are on a backend."""

    runner: LocalRunner

    def __init__(
        self, setup: Setup, backend: Backend, runner: LocalRunner, advisor: Advisor
    ) -> None:
        super().__init__(setup.config, runner, advisor)
        self.setup, self.backend = setup, backend
        advisor.use_policy(setup.template, backend.score)
        solved = list(islice(filter(has_solution, setup.splits["tasks"]), _TYPICAL_TASKS))
        self._has_references = bool(solved)
        self._expect(demonstrate(setup.template, ready) for ready in solved)

    def save(self, folder: Path) -> None:
        """Write the weights, the optimiser, the tokenizer and the advisor's state."""
        self.backend.save(folder)
        self.setup.tokenizer.save_pretrained(folder)
        self.advisor.save(folder)

    def go_back_to(self, folder: Path) -> None:
        """Load a checkpoint's weights and tips, with a fresh optimiser."""
        self.backend.load_weights(folder)
        self.advisor.load(folder)

    def draft_from(self, episodes: Iterable[Episode]) -> None:
        """Draft tokens from the last step's episodes, unless references do that better."""
        # Redacted episodes are stored without tokens, so a resumed run could not draft the same.
        if not self._has_references and not self.config.env.redact:
            self._expect(episode for episode in episodes if episode.origin == Origin.BASE)

    def describe(self) -> str:
        """A line that says how the model is being run."""
        facts, reason = self.facts(), self.backend.plain_reason
        path = "token tree" if facts["path"] == "tree" else "plain path"
        return (
            f"{self.config.model}: {facts['device']}, {facts['precision']}, "
            f"{_TUNING_NAMES[facts['tuning']]}, {facts['call_format']} calls, {path}"
        ) + (f", because {reason}" if reason else "")

    def facts(self) -> dict[str, str]:
        """What the settings left to be chosen at start-up."""
        return self.backend.facts() | {"call_format": self.setup.template.call_format.name}

    def evaluate(self, tasks: Sequence[PreparedTask], *, validating: bool = False) -> list[Episode]:
        config, settings = self.config, self.config.eval
        if validating and config.train.shuffle_tools:
            # On one order alone, the best checkpoint is often one that leans on that order.
            settings = settings.model_copy(update={"shuffle_tools": True})
        orders, advise = VALIDATION_ORDERS if validating else None, self.advisor.advise
        episodes = self.backend.within_memory(
            lambda: play_tasks(self.runner, advise(tasks), settings, config.seed, orders)
        )
        self.runner.sampler.forget()  # a run resumed here would start with an empty cache too
        return episodes

    def _expect(self, episodes: Iterable[Episode]) -> None:
        self.backend.expect(segment for episode in episodes for segment in episode.segments)
