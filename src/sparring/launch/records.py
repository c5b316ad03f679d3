"""Puts a run's settings and tasks in its folder, and holds a resumed run to them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sparring.chat.openai_format import tool_entry
from sparring.config.files import flatten, format_config
from sparring.config.schema import Config
from sparring.envs.providers import provider_of
from sparring.envs.settings import SPLITS, EnvSettings
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError
from sparring.launch.digests import record_digests
from sparring.launch.registry import FullConfig, read_config
from sparring.prepare.setup import Setup, input_files
from sparring.runs.files import write_json, write_whole
from sparring.runs.folder import RunFolder
from sparring.settings import (
    FITTED,
    INHERITED,
    RESUMABLE,
    Copied,
    Entry,
    copied_entries,
    entries,
    with_values,
)
from sparring.validation import parts_of


def record_inputs(run: RunFolder, setup: Setup, tools: ToolSource | None) -> None:
    """Store the settings, pointing at copies of the tasks so that the folder stands alone."""
    config, provider = setup.config, setup.provider
    if config.env.redact and not run.exists:
        run.keep_private()
    record_digests(run, setup, tools)
    for split, path in provider.task_files().items():  # whole, with any tasks that are set aside
        write_whole(run.task_file(split), provider.stored_tasks(path).encode())
    for _, copied, paths in _inputs(config):
        write_whole(run.task_file(copied.name), _merged(copied, paths).encode())
    write_json(run.tools_file, {"tools": list(map(tool_entry, setup.tools))})
    write_whole(run.config_file, format_config(_with_copies(run, config)).encode())


def continued(run: RunFolder, config: FullConfig) -> FullConfig:
    """The settings, with the run's own values wherever a default could have changed."""
    if not run.exists:
        return config
    stored = read_config(run.config_file, {})
    before = {entry.key: entry.value for entry in entries(stored)}
    unset = (e.key for e in entries(config) if e.traits & (FITTED | INHERITED) and not e.is_set)
    config = with_values(config, {key: before[key] for key in unset if key in before})
    changes: dict[str, Any] = _logs_kept_as_turns(run, config.env)
    if config.train.steps != stored.train.steps and config.train.patience == stored.train.patience:
        changes["train.patience"] = 0  # more steps are asked for
    return with_values(config, changes)


def _inputs(config: Config) -> Iterator[tuple[Entry, Copied, list[Path]]]:
    files = input_files(config)
    return ((e, c, files[c.name]) for e, c in copied_entries(config) if c.name in files)


def _merged(copied: Copied, paths: Sequence[Path]) -> str:
    return "".join(f"{record}\n" for path in paths for record in copied.records(path))


def _with_copies(run: RunFolder, config: Config) -> Config:
    copies: dict[str, Any] = {}
    for split in provider_of(config.env).task_files():
        copies["env." + split.replace("extra-", "extra_eval_tasks.")] = _copy_of(run, split)
    for entry, copied, _ in _inputs(config):
        is_list, copy = list[Path] in parts_of(entry.field.annotation), _copy_of(run, copied.name)
        copies[entry.key] = [copy] if is_list else copy
    return with_values(config, copies)


def _logs_kept_as_turns(run: RunFolder, env: EnvSettings) -> dict[str, Path]:
    """The run's copies of files that the first release read with less: logs were played whole."""
    copies, read = {}, provider_of(env).read_tasks
    for split in SPLITS:
        if (path := getattr(env, split)) and (copy := run.task_file(split).absolute()).exists():
            given = list(read(path).values())
            turns = [
                task.model_copy(update=dict.fromkeys(("log", "offered", "squad_match")))
                for task in given
            ]
            if turns != given and turns == list(read(copy).values()):
                copies[f"env.{split}"] = copy
    return copies


def _copy_of(run: RunFolder, name: str) -> Path:
    return Path(os.path.relpath(run.task_file(name).resolve(), run.path.resolve()))


def require_same_settings(run: RunFolder, config: Config) -> None:
    """Refuse settings or tasks with which this would no longer be the same run."""
    advice = "To train on from this run with changes, set 'model' to it and choose another --out."
    stored, provider = read_config(run.config_file, {}), provider_of(config.env)
    before, now = (flatten(_with_copies(run, c).model_dump(mode="json")) for c in (stored, config))
    free = {e.key for one in (stored, config) for e in entries(one) if RESUMABLE in e.traits}
    for key in sorted((before | now).keys() - free):
        if before.get(key) != now.get(key):
            raise InputError(
                f"'{key}' is {now.get(key)!r}, but the run in {run.path} has {before.get(key)!r}. "
                + advice
            )
    for split, path in provider.task_files().items():
        kept, given = (provider.read_tasks(one).values() for one in (run.task_file(split), path))
        if list(kept) != list(given):
            raise InputError(f"{path} has changed since the run in {run.path} started. {advice}")
    for _, copied, paths in _inputs(config):
        if _merged(copied, [run.task_file(name := copied.name)]) != _merged(copied, paths):
            raise InputError(f"the {name} have changed since the run in {run.path} began. {advice}")
    state = run.checkpoints.state()
    if (done := state.step or 0) > config.train.steps:
        raise InputError(
            f"the run in {run.path} is at step {done}. Set 'train.steps' to at least that."
        )
    if state.dpo and done < config.train.steps:
        raise InputError(f"the run in {run.path} has gone on from RL to DPO. {advice}")
