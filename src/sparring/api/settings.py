"""From the API's arguments to a configuration."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sparring.launch.registry import FullConfig, read_config, read_result
from sparring.recipes import config_file
from sparring.rewards.reward import RewardFunction
from sparring.rewards.settings import FUNCTION_FROM_PYTHON
from sparring.runs.folder import RunFolder
from sparring.settings import with_unset

PathLike = str | os.PathLike[str]
Source = PathLike | Mapping[str, Any]
Overrides = Mapping[str, Any] | None


def with_reward(overrides: Overrides, reward: RewardFunction | None) -> dict[str, Any]:
    """The overrides, which record that a reward was passed as an object."""
    return {**(overrides or {}), **({"reward.kind": FUNCTION_FROM_PYTHON} if reward else {})}


def settings_of(source: Source, overrides: Overrides, reward: RewardFunction | None) -> FullConfig:
    """The settings of a recipe, a file, a run or a mapping."""
    found = source if isinstance(source, Mapping) else config_file(source)
    return read_config(found, with_reward(overrides, reward))


def settings_to_play(
    source: Source, overrides: Overrides, reward: RewardFunction | None
) -> FullConfig:
    """Settings that train nothing. A run's have its own result as the model."""
    if not isinstance(source, Mapping) and (run := RunFolder(Path(source))).exists:
        config = read_result(run, with_reward(overrides, reward))
        is_chosen = "eval.temperature" in (overrides or {})  # a run stores the defaults too
    else:
        config = settings_of(source, overrides, reward)
        is_chosen = "temperature" in config.eval.model_fields_set
    remote = config.remote
    if is_chosen and remote.temperature is None:
        remote = remote.model_copy(update={"temperature": config.eval.temperature})
    env = with_unset(config.env, hold_out=0)  # nothing has trained on a plain file's tasks
    config = config.model_copy(update={"remote": remote, "env": env})
    return config.for_playing()
