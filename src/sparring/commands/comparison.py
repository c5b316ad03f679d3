"""A comparison file: named variants of one configuration, and the seeds to run them with."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from sparring.config.files import flatten, read_toml
from sparring.errors import InputError, suggest
from sparring.launch.registry import FullConfig, read_config
from sparring.recipes import config_file
from sparring.settings import with_values
from sparring.validation import StrictModel, validate

_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_+-]*$")]  # each names a folder


class _ComparisonFile(StrictModel):
    format_version: Literal[1] = 1
    config: str
    seeds: list[int] = Field(default=[0, 1, 2], min_length=1)
    warm_start_seed: int | None = None  # if set, all seeds begin from this one's warm start
    variants: dict[_Name, dict[str, Any]] = Field(min_length=1)


def read_comparison(
    path: Path, overrides: Mapping[str, Any], most_steps: int | None, only: Sequence[str] = ()
) -> tuple[dict[str, list[FullConfig]], int | None]:
    """Each variant's configuration for each seed, and the seed of their one warm start, if any.

    A variant's own settings win over `overrides`.
    """
    table = read_toml(path)
    if "variants" not in table:
        raise InputError(
            f"{path} is no comparison. Give it a 'config', and a [variants.NAME] each."
        )
    file, folder = validate(_ComparisonFile, table, str(path)), path.absolute().parent
    if len({name.lower() for name in file.variants}) < len(file.variants):
        raise InputError(f"{path}: two variants differ only in letter case. Rename one.")
    beside = folder / file.config
    base = config_file(beside if beside.suffix or beside.is_dir() else file.config)
    variants = {}
    for name, changes in file.variants.items():
        changes = flatten(changes)
        if "seed" in {*changes, *overrides}:
            raise InputError(f"{path}: '{name}' is given a 'seed'. List the seeds in 'seeds'.")
        try:
            config = read_config(base, overrides, (changes, folder))
        except InputError as error:
            cause = str(error).removeprefix(f"{base} with --set: ")
            raise InputError(f"{path}, variant '{name}': {cause}") from None
        if most_steps is not None:
            limits = {"dpo.steps": min(max(1, most_steps), config.dpo.steps)} if config.dpo else {}
            limits["train.steps"] = min(most_steps, config.train.steps)
            config = with_values(config, limits)
        variants[name] = [config.model_copy(update={"seed": s}) for s in dict.fromkeys(file.seeds)]
    for name in only:
        if name not in variants:
            raise InputError(f"{path} has no variant '{name}'. {suggest(name, variants)}")
    return {name: variants[name] for name in only or variants}, file.warm_start_seed
