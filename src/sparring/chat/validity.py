"""Checks JSON Schemas, and values against them, whichever draft they were written for."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from sparring.chat.schemas import merged
from sparring.types import Schema

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_INNER = (
    "items",
    "prefixItems",
    "additionalProperties",
    "not",
    "allOf",
    "anyOf",
    "oneOf",
    "contains",
    "if",
    "then",
    "else",
)
_MORE_FIELDS = {"allOf", "anyOf", "oneOf", "$ref", "if"}
_PATTERN_SECONDS = 1.0


def modern(schema: Any) -> Any:
    """Rewrite the keywords of OpenAPI 3.0 and of drafts 3 to 7 as draft 2020-12 has them."""
    return rewritten(schema, _modern)


def without_padding(schema: Any) -> Any:
    """A schema without the nulls that Arrow adds for the keys of other rows' schemas."""

    def unpadded(part: Schema) -> Schema:
        if isinstance(fields := part.get("properties"), dict):
            part["properties"] = {name: one for name, one in fields.items() if one is not None}
        return {key: value for key, value in part.items() if value is not None or key == "default"}

    return rewritten(schema, unpadded)


def without_null_padding(value: Any, schema: object) -> Any:
    """Arguments without the nulls that Arrow adds. One stays where the schema allows it."""
    whole = merged(schema)
    if isinstance(value, list):
        return [without_null_padding(item, whole.get("items")) for item in value]
    if not isinstance(value, dict):
        return value
    fields = whole["properties"]
    return {
        name: without_null_padding(item, fields.get(name))
        for name, item in value.items()
        if item is not None or _is_nullable(fields.get(name))
    }


def rewritten(schema: Any, rule: Callable[[Schema], Schema]) -> Any:
    """A copy with the rule applied to the schema, and to each one inside it."""
    if isinstance(schema, list):
        return [rewritten(item, rule) for item in schema]
    if not isinstance(schema, dict):
        return schema
    schema = rule(dict(schema))
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, dict):
            schema[key] = {name: rewritten(field, rule) for name, field in value.items()}
        elif key in _INNER:
            schema[key] = rewritten(value, rule)
    return schema


def require_schema(schema: Schema) -> None:
    """Raise ValueError unless this is a valid JSON Schema."""
    _validator(json.dumps(schema))


def first_fault(schema: Schema, value: object) -> ValidationError | None:
    """The most relevant error in a tool's arguments. An unreadable schema allows anything."""
    with suppress(ValueError, Unresolvable, re.error):
        fault: ValidationError | None = best_match(
            _validator(json.dumps(schema)).iter_errors(value)
        )
        return fault
    return None


@lru_cache(maxsize=4096)  # every row of a log lists the tools again
def _validator(text: str) -> Any:
    schema = modern(json.loads(text))
    try:
        _Validator.check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise ValueError(f"'parameters' is not a JSON Schema ({error.message:.100}).") from None
    # Small models invent arguments, and a server that ignores them would never say so.
    if schema.get("properties") and _MORE_FIELDS.isdisjoint(schema):
        schema = {"additionalProperties": False} | schema
    return _Validator(schema, registry=Registry())  # its own, so nothing is fetched from the web


def _pattern(_: Any, pattern: str, value: object, __: Schema) -> Iterator[ValidationError]:
    """Check `pattern` with `regex`, since `re` lacks parts of JavaScript's, such as \\p{L}."""
    with suppress(regex.error, TimeoutError):
        if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_SECONDS):
            yield ValidationError(f"{value!r} does not match {pattern!r}")


_Validator = validators.extend(Draft202012Validator, {"pattern": _pattern})  # type: ignore[no-untyped-call]


def _modern(schema: Schema) -> Schema:
    schema.pop("$schema", None)
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    if schema.pop("nullable", False) is True:
        schema |= {"type": [schema["type"], "null"]} if isinstance(schema.get("type"), str) else {}
        if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
            schema["enum"] = [*schema["enum"], None]
        if "allOf" in schema and "anyOf" not in schema:
            schema["anyOf"] = [{"allOf": schema.pop("allOf")}, {"type": "null"}]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        schema |= {"items": schema.pop("additionalItems")} if "additionalItems" in schema else {}
    if isinstance(schema.get("dependencies"), dict):
        for name, needed in schema.pop("dependencies").items():
            key = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
            schema[key] = schema.get(key, {}) | {name: needed}
    return schema


def _is_nullable(given: object) -> bool:
    schema = merged(given)
    choices = [*schema.get("anyOf", []), *schema.get("oneOf", [])]
    is_marked = "null" in schema.get("type", "") or schema.get("nullable") is True
    return is_marked or any(map(_is_nullable, choices))
