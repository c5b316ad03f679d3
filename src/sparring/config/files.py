"""Reads configurations from TOML and `--set`."""

import copy
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_origin

import tomli_w

from sparring.config.schema import Config
from sparring.envs.providers import provider_class
from sparring.errors import InputError
from sparring.jsontext import MAX_NESTING
from sparring.rewards.settings import ComplianceSettings
from sparring.runs.files import FORMAT_VERSION
from sparring.runs.folder import RunFolder
from sparring.runs.migrations import migrated
from sparring.settings import Resolved, resolve_path
from sparring.textfiles import read_text
from sparring.usercode import split_reference
from sparring.validation import StrictModel, model_in, parts_of, validate

AnyConfig = TypeVar("AnyConfig", bound=Config)
Layer = tuple[Mapping[str, Any], Path]  # values by dotted key, and the folder of their paths


def load_config(
    schema: type[AnyConfig],
    source: Path | Mapping[str, Any],
    layers: Sequence[Layer],
    *,
    user_code: bool = True,
) -> AnyConfig:
    """Read a file or a mapping, apply the layers in order, and then the environment's defaults.

    Without `user_code`, plug-ins are left out, so that none of their files is run.
    """
    if isinstance(source, Path):
        place, table, folder = str(source), read_toml(source), source.absolute().parent
        if (run := RunFolder(source.parent)).exists and source == run.config_file:
            table = migrated(table)
    else:
        place, table, folder = "the configuration", copy.deepcopy(dict(source)), Path.cwd()
    if isinstance(version := table.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{place} has format version {version}. Upgrade Sparring to read it.")
    place += " with --set" * any(values for values, _ in layers)
    for values, base in [({}, folder), *layers]:
        for key, value in values.items():
            assign(table, key, copy.deepcopy(value))
        if not user_code:
            _drop_plugins(table)
        _include_rules(table, base)
        if isinstance(env := table.get("env"), dict) and env.keys() & {"command", "agent"}:
            env.setdefault("directory", ".")
        _resolve_paths(schema, table, base)
    config = validate(schema, table, place)
    given = flatten(table)
    for key, value in provider_class(config.env.kind).defaults.items():
        if given.get(key, "auto") == "auto":
            assign(table, key, value)
    return config if flatten(table) == given else validate(schema, table, place)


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
    """Every setting, as TOML that `load_config` reads back."""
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


def assign(table: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key in nested tables."""
    *parents, last = key.split(".")
    for parent in parents:
        if isinstance(table.get(parent, False), bool):  # absent, or a switch such as `sft = true`
            table[parent] = {}
        if not isinstance(table := table[parent], dict):
            raise InputError(f"--set {key}: '{parent}' is not a table. Set '{parent}' itself.")
    if not (value is True and isinstance(table.get(last), dict)):  # on already, with its keys
        table[last] = value


def _drop_plugins(table: dict[str, Any]) -> None:
    table.pop("methods", None)
    if isinstance(env := table.get("env"), dict) and split_reference(str(env.get("kind")))[1]:
        del env["kind"]
        env.pop("options", None)


def _include_rules(table: dict[str, Any], folder: Path) -> None:
    """Put the file that `compliance` names in its place."""
    if isinstance(name := table.get("compliance"), str | Path):
        file = folder / Path(name).expanduser()
        validate(ComplianceSettings, rules := read_toml(file), str(file))
        if not rules:
            raise InputError(f"{file} is empty. Write its rules, or remove 'compliance'.")
        _resolve_paths(ComplianceSettings, rules, file.parent)
        table["compliance"] = rules


def _resolve_paths(schema: type[StrictModel], table: dict[str, Any], folder: Path) -> None:
    """Make the paths in a table absolute, in place. The fields' types say which they are."""
    for key in table.keys() & schema.model_fields.keys():
        field, value = schema.model_fields[key], table[key]
        parts = [*field.metadata, *parts_of(field.annotation)]
        rules = [part.resolve for part in parts if isinstance(part, Resolved)]
        if inner := model_in(field.annotation):
            is_named = isinstance(value, dict) and any(get_origin(part) is dict for part in parts)
            for one in value.values() if is_named else value if type(value) is list else [value]:
                if isinstance(one, dict):
                    _resolve_paths(inner, one, folder)
        elif rules or Path in parts:
            table[key] = _resolved(value, next(iter(rules), resolve_path), folder, table)
    if table.keys() - schema.model_fields.keys() and (own := schema.schema_for(table)) != schema:
        _resolve_paths(own, table, folder)


def _resolved(value: Any, resolve: Callable[..., str], *place: object) -> Any:
    if isinstance(value, dict):
        return {name: _resolved(item, resolve, *place) for name, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, resolve, *place) for item in value]
    return resolve(str(value), *place) if isinstance(value, str | Path) else value
