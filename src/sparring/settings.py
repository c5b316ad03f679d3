"""The base of every table of settings, and the traits that a setting declares on its own field."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntFlag, auto
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BeforeValidator, Field
from pydantic.fields import FieldInfo

from sparring.usercode import split_reference
from sparring.validation import StrictModel

HUB = "hf:/"  # of hf://datasets/OWNER/NAME/FILE, as a Path spells it
_CODE_ENDINGS = (".py", ".json", ".yaml", ".yml")


class Settings(StrictModel):
    """A table of a configuration. A `Path` in it is relative to the file that sets it."""


Table = TypeVar("Table", bound=Settings)


class Trait(IntFlag):
    """How a setting is treated. A table's traits hold for all of its keys."""

    FITTED = auto()  # unless it is set, it follows from the data and the model
    INHERITED = auto()  # its default has changed, so a resumed run keeps its own
    RESUMABLE = auto()  # it may change when a run is resumed
    AFTER_SFT = auto()  # it has no effect until the warm start is over
    IN_SFT = auto()  # an exception to that
    COMMON = auto()  # among those that most people change
    ABLATION = auto()  # it is there to reproduce a paper's baseline


FITTED, INHERITED, RESUMABLE, AFTER_SFT, IN_SFT, COMMON, ABLATION = Trait


def setting(default: Any, traits: int = 0, purpose: str = "", **limits: Any) -> Any:
    """A pydantic field with traits. Keys that serve one `purpose` are found by `keys_for`."""
    return Field(default, json_schema_extra={"traits": int(traits), "purpose": purpose}, **limits)


def traits_of(field: FieldInfo) -> Trait:
    """The traits that `setting` gave a field."""
    return Trait(_declared(field).get("traits", 0))


def keys_for(table: type[Settings], purpose: str) -> set[str]:
    """The keys of a table that serve a purpose."""
    fields = table.model_fields.items()
    return {key for key, field in fields if _declared(field).get("purpose") == purpose}


def _declared(field: FieldInfo) -> dict[str, Any]:
    return field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}


@dataclass(frozen=True)
class Resolved:
    """Marks text that may be a path. `resolve` gets it, the folder it is from, and its table."""

    resolve: Callable[[str, Path, dict[str, Any]], str]


@dataclass(frozen=True)
class Copied:
    """Marks files that a run copies, as `name`. `records` reads one as lines of JSON."""

    name: str
    records: Callable[[Path], Iterable[str]]


def resolve_path(path: str, folder: Path, _: object = None) -> str:
    """The absolute form of a path. A data set on the hub stays as it is."""
    return path if path.startswith(HUB) else os.path.normpath(folder / Path(path).expanduser())


def resolve_model(name: str, folder: Path, _: object = None) -> str:
    """The absolute form of a model's folder. A hub id or a URL stays as it is."""
    is_path = name.startswith((".", "~")) or (name and os.path.isdir(resolve_path(name, folder)))  # noqa: PTH112
    return resolve_path(name, folder) if is_path else name


def _resolve_code(reference: str, folder: Path, _: object) -> str:
    source, name = split_reference(reference)
    is_file = source.endswith(_CODE_ENDINGS)
    return resolve_path(source, folder) + (name and f":{name}") if is_file else reference


Code = Annotated[str, Resolved(_resolve_code)]
ModelName = Annotated[str, Field(min_length=1), Resolved(resolve_model)]
Files = Annotated[
    list[Path], BeforeValidator(lambda given: [given] if isinstance(given, str | Path) else given)
]


def pluggable(base: type[Settings]) -> BeforeValidator:
    """Validates a table by the class of the plug-in that it names."""
    return BeforeValidator(
        lambda table: (
            base.schema_for(table).model_validate(table) if isinstance(table, dict) else table
        )
    )


class Entry(NamedTuple):
    """A setting or a table, under its dotted key."""

    key: str
    value: Any
    traits: Trait
    field: FieldInfo
    is_set: bool


def entries(table: Settings, prefix: str = "", shared: int = 0) -> Iterator[Entry]:
    """Every setting in a table and in the tables within it."""
    for name, field in type(table).model_fields.items():
        key, value, traits = prefix + name, getattr(table, name), traits_of(field) | shared
        yield Entry(key, value, traits, field, name in table.model_fields_set)
        named = value if isinstance(value, dict) else {"": value}
        for part, inner in named.items():
            if isinstance(inner, Settings):
                yield from entries(inner, f"{key}.{part and part + '.'}", traits)


def copied_entries(table: Settings) -> Iterator[tuple[Entry, Copied]]:
    """The settings whose files a run copies."""
    for entry in entries(table):
        yield from ((entry, mark) for mark in entry.field.metadata if isinstance(mark, Copied))


def with_values(table: Table, values: Mapping[str, Any]) -> Table:
    """A copy with other values, by dotted key. They are not validated."""

    def changed(holder: Any, key: str, value: Any) -> Any:
        name, _, rest = key.partition(".")
        new = {name: changed(dict(holder)[name], rest, value) if rest else value}
        return holder | new if isinstance(holder, dict) else holder.model_copy(update=new)

    for key, value in values.items():
        table = changed(table, key, value)
    return table


def with_unset(table: Table, **values: Any) -> Table:
    """A copy with those of the values that the user has not set."""
    return with_values(table, {k: v for k, v in values.items() if k not in table.model_fields_set})
