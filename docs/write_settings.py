"""Writes settings.md from the settings classes, and the docstrings under their fields."""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path
from typing import get_origin

from pydantic_core import to_jsonable_python

from sparring.launch.registry import FullConfig
from sparring.remote.settings import Access
from sparring.settings import ABLATION, COMMON, FITTED, Settings, traits_of
from sparring.validation import model_in

PAGE = Path(__file__).with_name("settings.md")
OPENING = """\
<!-- Written by write_settings.py. Edit the docstrings of the settings classes. -->
# Settings

A configuration is a TOML file, in which unknown keys are errors. Paths are relative to the file, \
and those in `--set` to the working directory. An *optional* table is on when it is present, and \
`--set sft=false` turns it off. *Fitted* values [follow from your data](defaults.md)."""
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


def default_of(field):
    if field.is_required():
        return "required"
    if FITTED in traits_of(field):
        return "fitted"
    text = json.dumps(to_jsonable_python(field.default))
    return "" if field.default is None or len(text) > LONGEST_DEFAULT else f"`{text}`"


def tables(model, prefix="", shared=0, optional=False):
    """Each table's heading, its description, and a row with its traits for each key."""
    told, is_helper = meanings(model), issubclass(model, Access) and model is not Access
    about = "*Optional.* " * optional + " ".join(model.__doc__.split())
    about += " It also takes the keys of [`[remote]`](#remote)." * is_helper
    rows, inner = [], []
    for name, field in model.model_fields.items():
        traits, table = traits_of(field) | shared, model_in(field.annotation)
        if table and issubclass(table, Settings):
            key = prefix + name + ".NAME" * (get_origin(field.annotation) is dict)
            inner += (
                [] if name == "watch" else tables(table, f"{key}.", traits, field.default is None)
            )
        if name in told and not (is_helper and name in Access.model_fields):
            rows.append((f"| `{prefix}{name}` | {default_of(field)} | {told[name]} |", traits))
        assert name in told or table, f"Describe {prefix}{name}."
    return [(prefix.rstrip("."), about, rows), *inner]


def listing(rows):
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows]).replace("|  |", "| |")


def page():
    found = tables(FullConfig)
    every_row = [row for *_, rows in found for row in rows]
    parts = [OPENING, "## What most people change"]
    parts += [
        listing(row for row, traits in every_row if COMMON in traits),
        "## The rest, by table",
    ]
    for name, about, rows in found:
        parts += [f"### `[{name}]`", about] if name else []
        if rest := [row for row, traits in rows if not traits & (COMMON | ABLATION)]:
            parts.append(listing(rest))
    parts += ["## Ablations", "These reproduce [the papers'](papers.md) baselines."]
    parts.append(listing(row for row, traits in every_row if ABLATION in traits))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
