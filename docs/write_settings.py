"""Writes settings.md from the settings classes, and the docstrings under their fields."""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path
from types import UnionType
from typing import get_args

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sparring.remote.settings import Access
from sparring.training.config import Config

PAGE = Path(__file__).with_name("settings.md")
OPENING = """\
<!-- Written by write_settings.py. Edit the docstrings of the settings classes. -->
# Settings

A configuration is a TOML file. Unknown keys are errors. Paths are relative to the file, and those \
in `--set` to the working directory. Most projects need only `model`, `[env]` and `[sft]`.

A table that is marked *optional* is on when it is present, even empty. `--set sft=true` turns \
`[sft]` on, `--set sft=false` turns it off, and so with the others at the top level."""
LONGEST_DEFAULT = 50


def meanings(model):
    """Each field's docstring, from the class nearest to `model` that has one."""
    found = {}
    for owner in reversed([one for one in model.__mro__ if one.__module__.startswith("sparring")]):
        [definition] = ast.parse(inspect.getsource(owner)).body
        for field, following in pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr):
                found[field.target.id] = " ".join(following.value.value.split()).removesuffix(".")
    return found


def table_of(field):
    """The settings class of a field that is a table."""
    kind = field.annotation
    kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None


def default_of(field):
    if field.is_required():
        return "required"
    if field.json_schema_extra:
        return "[fitted](defaults.md)"
    text = json.dumps(to_jsonable_python(field.default))
    return "" if field.default is None or len(text) > LONGEST_DEFAULT else f"`{text}`"


def sections(model, prefix=""):
    """A table's own keys, and then the tables inside it."""
    told = meanings(model)
    is_helper = issubclass(model, Access) and model is not Access
    fields = {
        n: f for n, f in model.model_fields.items() if not is_helper or n not in Access.model_fields
    }
    if is_helper:
        yield "It also takes the keys of [`[remote]`](#remote)."
    rows = [
        f"| `{prefix}{name}` | {default_of(field)} | {told.get(name, '')} |".replace("|  |", "| |")
        for name, field in fields.items()
        if not table_of(field)
    ]
    yield "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])
    for name, field in fields.items():
        if table := table_of(field):
            yield f"{'###' if prefix else '##'} `[{prefix}{name}]`"
            yield "*Optional.* " * (field.default is None) + " ".join(table.__doc__.split())
            yield from sections(table, f"{prefix}{name}.")


def page():
    return "\n\n".join([OPENING, *sections(Config)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
