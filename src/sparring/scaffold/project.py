"""A project's files, gathered in memory and then written without replacing any."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from sparring.data.tasks import json_lines
from sparring.errors import InputError
from sparring.seeds import shuffled

CONFIG_FILE, TRAIN_FILE, TEST_FILE = "agent.toml", "train.jsonl", "test.jsonl"
MODEL = "ibm-granite/granite-4.0-350m"
_LEAST_HELD_OUT = 4
_COMMENTS = {
    "model": "A hub id, a folder or an earlier run.",
    "sandbox": "Set this to true only if thousands of calls, wrong ones too, can do no harm there.",
    "stub_writes": "Calls that write are scored but never sent.",
    "writes": "The tools that may change something. Take out those that only read.",
    "results": "In `sparring chat`, calls are answered from the logs, and no tool runs.",
    "sft": "A warm start on every reference and logged reply.",
    "experts": "The reference joins a group in which every rollout does worse.",
    "continuation": "Where no rollout is perfect, the best gets a new ending.",
    "curriculum": "New tasks like those that the agent has not mastered.",
    "hard_below": "With experts, even a task that every rollout fails is worth varying.",
}
# The paper's pace is for hundreds of tasks and steps.
_CURRICULUM = {"injection": 1.0, "variants_per_seed": 3, "hard_below": 0.0, "retire_below": 0.0}


@dataclass
class Project:
    """A project's settings and files, with `notes` on what the user has left to do."""

    folder: Path
    env: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    from_logs: bool = False

    def refer_to(self, path: Path) -> str:
        return Path(os.path.relpath(path.resolve(), self.folder.resolve())).as_posix()

    def add_tasks(self, train: Iterable[dict[str, Any]], test: Iterable[dict[str, Any]]) -> None:
        """Fill the two task files. Without held-out tasks, the configuration names none."""
        self.files |= {TRAIN_FILE: json_lines(train), TEST_FILE: json_lines(test)}

    def write(self) -> list[str]:
        """Write the files, and return their names."""
        files = {CONFIG_FILE: self._config_text()} | self.files
        require_free(self.folder, files)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (self.folder / name).write_text(text, encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write in {self.folder} ({error}). Choose another.") from None
        return list(files)

    def _config_text(self) -> str:
        too_few = self.files[TRAIN_FILE] and not self.files[TEST_FILE]
        env = self.env | {"tasks": TRAIN_FILE} | ({} if too_few else {"eval_tasks": TEST_FILE})
        tables = {"env": env, **self.tables, "sft": {}, "experts": {}}
        if not (self.from_logs or "kind" in env):  # only a toolbox is known to replay cheaply
            tables |= {"continuation": {}, "curriculum": _CURRICULUM}
        lines = _entry("model", MODEL)
        for name, table in tables.items():
            lines += ["", *_comment(name), f"[{name}]"]
            lines += [line for key, value in table.items() for line in _entry(key, value)]
        return "\n".join([*lines, ""])


def require_free(folder: Path, names: Iterable[str]) -> None:
    """Raise if any of the files exists."""
    for name in names:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists already. Move it, or choose another folder.")


def split(tasks: Sequence[dict[str, Any]]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Hold out a tenth of the tasks, or more of a small set. Equal wordings stay together."""

    def wording(task: dict[str, Any]) -> str:
        said = [one["content"] for one in task.get("messages", []) if one["role"] == "user"]
        return str(said or task["turns"][0]["user"]).casefold()

    wordings = shuffled(dict.fromkeys(map(wording, tasks)), 0)
    count = max(
        len(wordings) // 10, min(_LEAST_HELD_OUT, max(len(wordings) // 8, len(wordings) >= 4))
    )
    held_out = set(wordings[:count])
    train = [task for task in tasks if wording(task) not in held_out]
    return train, [task for task in tasks if wording(task) in held_out]


def _entry(key: str, value: object) -> list[str]:
    return [*_comment(key), tomli_w.dumps({key: value}).rstrip("\n")]


def _comment(key: str) -> list[str]:
    return [f"# {_COMMENTS[key]}"] if key in _COMMENTS else []
