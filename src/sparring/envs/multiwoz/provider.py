"""MultiWOZ's bookings, as a kind of environment."""

from functools import cache
from pathlib import Path

from sparring.data.tasks import format_tasks, json_lines
from sparring.envs.cache import cached_file
from sparring.envs.multiwoz.desk import database
from sparring.envs.multiwoz.env import Visit
from sparring.envs.multiwoz.experts import most_varied, solve
from sparring.envs.multiwoz.goals import tasks_in
from sparring.envs.provider import EnvProvider
from sparring.errors import InputError
from sparring.types import Episode, Task


class MultiWozProvider(EnvProvider):
    """The published validation dialogues are trained on, and the test ones are held out."""

    is_sandbox = True
    cannot_vary = "visits have no calls to vary"
    defaults = {
        "chat.system": "You find and book for visitors to Cambridge.",
        "train.cut_short": False,
    }

    def make(self, task: Task) -> Visit:
        return Visit(task, database(self._folder, task.state["domain"]))

    def task_files(self) -> dict[str, Path]:
        splits = {} if self.settings.tasks else {"tasks": "val", "eval_tasks": "test"}
        return {
            name: _task_file(self._folder, split) for name, split in splits.items()
        } | self.settings.files

    def verdict(self, episode: Episode) -> tuple[bool, float]:
        score = episode.turns[-1].state.get("score", 0.0) if episode.turns else 0.0
        return score == 1, score

    def own_file(self, name: str) -> Path | None:
        if name != "trajectories":
            return None
        tasks = list(self.read_tasks(self.task_files()["tasks"]).values())
        chosen = most_varied(tasks, self.settings.multiwoz.experts)
        records = [{"state": task.state, "messages": solve(self.make(task))} for task in chosen]
        return cached_file("multiwoz", "trajectories", json_lines(records))

    def data_paths(self) -> list[Path]:
        return [*super().data_paths(), self._folder]

    @property
    def _folder(self) -> Path:
        if not (folder := self.settings.multiwoz.data):
            raise InputError("'env.multiwoz.data' is missing. Set it to the folder of its files.")
        return folder


@cache
def _task_file(folder: Path, split: str) -> Path:
    return cached_file("multiwoz", split, format_tasks(tasks_in(folder, split)))
