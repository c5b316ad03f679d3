"""A kind of environment: where its tasks come from, how it is made, and what passes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from sparring.data.tasks import format_tasks, read_tasks
from sparring.envs.env import Env, EnvFactory
from sparring.envs.replay import PreparedTask
from sparring.envs.search.corpus import Document
from sparring.envs.search.questions import Question
from sparring.envs.settings import EnvSettings
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError
from sparring.rewards.scoring import usual_verdict
from sparring.settings import Settings
from sparring.textfiles import read_text
from sparring.types import Composites, Episode, Task


class EnvProvider:
    """Subclass it and define `make`. The other members have defaults that suit task files."""

    Options: ClassVar[type[Settings]] = Settings
    """The schema of `[env.options]`."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings by dotted key, for those that the user leaves out."""

    # How the built-in providers differ.
    official = False  # a benchmark's tasks and pass rule hold, whatever their flaws
    in_place = False  # the user's own agent plays the episodes, so nothing is made
    own_keys: frozenset[str] = frozenset()  # the settings for servers that it reads too
    has_routes = False  # a reference is worked out, and is no part of its task
    checks_answers = False  # episodes are scored as question answering
    is_sandbox = False  # no call can reach the outside
    most_calls: int | None = None  # in a turn
    composites: Composites = {}
    cannot_vary: str | None = None  # why no new tasks can be made from its own
    reference_kind = "reference calls that can be replayed", "Give some tasks 'calls'"

    def __init__(self, settings: EnvSettings) -> None:
        self.settings = settings
        self.options: Any = getattr(settings, "options", None)

    def make(self, task: Task) -> Env:
        """Build a fresh environment for one episode."""
        raise NotImplementedError(f"{type(self).__name__} defines no 'make'")

    def task_files(self) -> dict[str, Path]:
        """The file of each split: "tasks", and perhaps "validation_tasks" and "eval_tasks"."""
        return self.settings.files

    def read_tasks(self, path: Path) -> dict[str, Task]:
        """A file's tasks, each under its place in the file, which error messages quote."""
        return read_tasks(path)

    def verdict(self, episode: Episode) -> tuple[bool, float]:
        """Whether an episode succeeded, and its progress from 0 to 1."""
        return usual_verdict(episode)

    def check(self, splits: Mapping[str, Sequence[PreparedTask]]) -> None:
        """Raise InputError for tasks that no agent could pass."""

    def open(self, tools: ToolSource | None) -> EnvFactory:
        """Start whatever the episodes share. `tools` were passed from Python."""
        self.refuse_tools(tools)
        return self.make

    def refuse_tools(self, tools: ToolSource | None) -> None:
        """Raise if the user names tools, which this environment would ignore."""
        if tools or self.settings.tools:
            kind = self.settings.kind
            raise InputError(f"'env.kind' is '{kind}', which has tools of its own. Give no others.")

    def stored_tasks(self, path: Path) -> str:
        """The text of a run's own copy of a task file, which `read_tasks` must read the same."""
        is_usual = type(self).read_tasks is EnvProvider.read_tasks
        return format_tasks(read_tasks(path).values()) if is_usual else read_text(path)

    def own_file(self, name: str) -> Path | None:
        """The environment's own "trajectories" or "pairs", for a stage that is given none."""
        return None

    def data_paths(self) -> list[Path]:
        """The files and folders that an episode reads, which a cluster's workers need."""
        env = self.settings
        paths = [env.directory, *env.recordings, Path(env.tools) if env.tools else None]
        return [path for path in paths if path and path.is_absolute()]

    def corpus_files(self) -> list[Path]:
        """The documents that must not change while a run lasts."""
        return []

    def supported_answers(self) -> list[tuple[Question, list[Document]]] | None:
        """Answers with their evidence, if new tasks are made by writing questions for them."""
        return None

    async def baselines(
        self, factory: EnvFactory, tasks: Sequence[PreparedTask]
    ) -> dict[str, float | None]:
        """Scores that need no agent, which `eval` shows beside the agent's."""
        return {}
