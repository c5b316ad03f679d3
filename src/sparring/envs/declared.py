"""Tools that are known only by their JSON Schemas."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry

from sparring.chat.openai_format import ToolEntry
from sparring.envs.env import Env
from sparring.envs.records import read_records
from sparring.errors import InputError
from sparring.types import Call, Fault, Result, Task, Tool
from sparring.validation import validate

_MOST_PARTS = 20_000  # references can multiply a small document without end
_DEEPEST = 24
_NOISE = ("title", "$defs", "definitions", "$schema", "example", "examples", "xml")
_DATA = ("default", "enum", "const")


class DeclaredEnv(Env):
    """Tools with no code behind them. Only recordings and stubs can answer their calls."""

    replayable = True

    def __init__(self, tools: Sequence[Tool], task: Task) -> None:
        super().__init__(task)
        self._tools = tools

    async def start(self) -> Sequence[Tool]:
        return self._tools

    async def call(self, call: Call) -> Result:
        raise InputError(f"'{call.name}' has no code. Set 'env.results' to 'replay'.")


def read_tools(path: Path) -> list[Tool]:
    """The tools in a JSON file, as OpenAI's `tools` lists them."""
    return [validate(ToolEntry, record, f"{path}, {at}").tool for at, record in read_records(path)]


def argument_fault(tool: Tool, call: Call) -> Result | None:
    """What is wrong with the call's arguments, if anything."""
    # Small models invent arguments, and a server that ignores them would never say so.
    closed = {"additionalProperties": False} if tool.parameters.get("properties") else {}
    # With a registry of its own, the validator never fetches a reference from the web.
    validator = Draft202012Validator(closed | tool.parameters, registry=Registry())
    if (error := best_match(validator.iter_errors(call.arguments))) is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    return Result.error(Fault.BAD_ARGUMENTS, f"{path}{path and ': '}{error.message:.200}.")


def follow(value: Any, document: dict[str, Any]) -> Any:
    """What a `$ref` within the document points at. Anything else as it is."""
    for _ in range(_DEEPEST):
        if not isinstance(value, dict) or not isinstance(value.get("$ref"), str):
            return value
        reference, target = value["$ref"], document
        if not reference.startswith("#"):
            raise ValueError(f"'{reference}' is in another file, so bundle them into one")
        for part in reference.split("/")[1:]:
            key = part.replace("~1", "/").replace("~0", "~")
            if not isinstance(target, dict) or key not in target:
                raise ValueError(f"'{reference}' points at nothing")
            target = target[key]
        beside = {key: item for key, item in value.items() if key != "$ref"}
        value = target | beside if isinstance(target, dict) else target
    raise ValueError("its references form a loop")


def inlined(schema: Any, document: dict[str, Any]) -> Any:
    """A schema without references or titles. A type inside itself becomes any value."""
    parts = 0

    def tidy(part: Any, inside: tuple[object, ...]) -> Any:
        nonlocal parts
        if (parts := parts + 1) > _MOST_PARTS or len(inside) > _DEEPEST:
            raise ValueError(f"a schema has over {_MOST_PARTS} parts or {_DEEPEST} levels")
        if isinstance(part, list):
            return [tidy(item, (*inside, None)) for item in part]
        if not isinstance(part, dict):
            return part
        if (reference := part.get("$ref")) and reference in inside:
            return {}
        inside, tidied = (*inside, reference), {}
        for key, value in follow(part, document).items():
            if key == "properties":
                tidied[key] = {name: tidy(field, inside) for name, field in value.items()}
            elif key not in _NOISE and not key.startswith("x-"):
                tidied[key] = value if key in _DATA else tidy(value, inside)
        return tidied

    return tidy(schema, ())
