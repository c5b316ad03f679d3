"""Reads configurations from TOML and `--set`, and stores them with a run."""

import copy
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from sparring.envs.search.sources import HUB
from sparring.errors import InputError
from sparring.jsontext import MAX_NESTING
from sparring.methods.curriculum.settings import POLICY
from sparring.rewards.settings import ComplianceSettings
from sparring.runs.files import FORMAT_VERSION
from sparring.runs.folder import RunFolder
from sparring.runs.migrations import migrated
from sparring.textfiles import read_text
from sparring.training.config import Config
from sparring.usercode import split_reference
from sparring.validation import validate

_PATH_KEYS = (
    "env.tasks",
    "env.validation_tasks",
    "env.eval_tasks",
    "env.extra_eval_tasks",
    "env.split",
    "env.directory",
    "env.recordings",
    "env.search.corpus",
    "env.game.data",
    "experts.file",
    "sft.trajectories",
    "sft.lessons",
    "skills.bank",
    "dpo.pairs",
)
_FILE_ENDINGS = (".py", ".json", ".yaml", ".yml")
_CODE_KEYS = ("env.kind", "env.tools", "reward.kind")


def read_config(source: Path | Mapping[str, Any], overrides: Mapping[str, Any]) -> Config:
    """Settings from a file or a mapping, with dotted `overrides` on top.

    Paths in a file are relative to the file; all others to the working directory.
    """
    if isinstance(source, Path):
        place, table = str(source), read_toml(source)
        if (run := RunFolder(source.parent)).exists and source == run.config_file:
            table = migrated(table)
        anchor_paths(table, source.absolute().parent)
    else:
        place, table = "the configuration", copy.deepcopy(dict(source))
    if isinstance(version := table.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{place} has format version {version}. Upgrade Sparring to read it.")
    for key, value in overrides.items():
        _assign(table, key, value)
    anchor_paths(table, Path.cwd())
    return validate(Config, table, f"{place} with --set" if overrides else place)


def read_result(run: RunFolder, overrides: Mapping[str, Any]) -> Config:
    """A run's settings, with what it has learnt in place of the model and bank it began with."""
    learnt: dict[str, Any] = {"model": str(run.path.absolute())}
    if "skills" in read_toml(run.config_file):
        learnt["skills.bank"] = None
    return read_config(run.config_file, {**learnt, **overrides})


def parse_override(text: str) -> tuple[str, Any]:
    """The key and value of `train.steps=5`. A value that is not TOML is taken as text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not all(key.split(".")):
        raise InputError(f"--set {text}: write key=value, as in --set train.steps=10.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return key, value


def format_config(config: Config) -> str:
    """Every setting, as TOML that `read_config` reads back."""
    return tomli_w.dumps(config.model_dump(mode="json", exclude_none=True))


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        nested = isinstance(value, dict) and value  # an empty table may switch a method on
        flat |= flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def read_toml(path: Path) -> dict[str, Any]:
    """A file's tables."""
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}. Correct that line.") from None
    except RecursionError:
        raise InputError(
            f"{path}: values nest deeper than {MAX_NESTING} levels. Flatten them."
        ) from None


def _assign(table: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        if isinstance(table.get(parent, False), bool):  # absent, or a switch such as `sft = true`
            table[parent] = {}
        if not isinstance(table := table[parent], dict):
            raise InputError(f"--set {key}: '{parent}' is not a table. Set '{parent}' itself.")
    if not (value is True and isinstance(table.get(last), dict)):  # on already, with its keys
        table[last] = value


def anchor_paths(table: dict[str, Any], folder: Path) -> None:
    """Make the paths among the settings absolute, in place, and read in a file of rules."""
    if isinstance(file := table.get("compliance"), str | Path):
        file = folder / Path(file).expanduser()
        validate(ComplianceSettings, written := read_toml(file), str(file))
        if not written:
            raise InputError(f"{file} is empty. Write its rules, or remove 'compliance'.")
        anchor_paths({"compliance": written}, file.parent)
        table["compliance"] = written
    if isinstance(env := table.get("env"), dict) and "command" in env:
        env.setdefault("directory", ".")

    def absolute(path: str) -> str:
        if path.startswith(HUB):
            return path
        return os.path.normpath(folder / Path(path).expanduser())

    def code(reference: str) -> str:
        source, name = split_reference(reference)
        return (
            absolute(source) + (name and f":{name}")
            if source.endswith(_FILE_ENDINGS)
            else reference
        )

    def model(name: str) -> str:
        is_path = name.startswith((".", "~")) or (name and os.path.isdir(absolute(name)))  # noqa: PTH112
        return absolute(name) if is_path else name

    rules: dict[str, Callable[[str], str]] = {}
    rules |= dict.fromkeys(_PATH_KEYS, absolute) | dict.fromkeys(_CODE_KEYS, code)
    rules |= dict.fromkeys(("model", "env.search.model", "skills.embedder"), model)
    for key, rule in rules.items():
        *parents, name = key.split(".")
        holder: Any = table
        for parent in parents:
            holder = holder.get(parent) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and name in holder:
            holder[name] = _apply(rule, holder[name])
    for rule_table in _rules_in(table):
        if "function" in rule_table:
            rule_table["function"] = _apply(code, rule_table["function"])
    authors = (
        curriculum.get("authors")
        if isinstance(curriculum := table.get("curriculum"), dict)
        else None
    )
    for author in authors if isinstance(authors, list) else []:
        if (
            isinstance(author, dict)
            and "url" not in author
            and author.get("model", POLICY) != POLICY
        ):
            author["model"] = _apply(model, author["model"])


def _rules_in(table: dict[str, Any]) -> list[dict[str, Any]]:
    found: list[Any] = [table.get("compliance")]
    for _ in ("rules and watch", "each rule"):
        found = [item for one in found if isinstance(one, dict) for item in one.values()]
    return [rule for rule in found if isinstance(rule, dict)]


def _apply(rule: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _apply(rule, item) for name, item in value.items()}
    if isinstance(value, list):
        return [_apply(rule, item) for item in value]
    return rule(str(value)) if isinstance(value, str | Path) else value
