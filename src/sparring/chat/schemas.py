"""JSON Schemas with their references followed and their parts joined."""

from contextlib import suppress
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

_MOST_PARTS = 20_000  # references can multiply a small document without end
_DEEPEST = 24
_NOISE = ("title", "$defs", "definitions", "$schema", "example", "examples", "xml")
_DATA = ("default", "enum", "const")


def follow(value: Any, document: dict[str, Any]) -> Any:
    """What a `$ref` within the document points at. Anything else as it is."""
    for _ in range(_DEEPEST):
        if not isinstance(value, dict) or not isinstance(value.get("$ref"), str):
            return value
        if not (reference := value["$ref"]).startswith("#"):
            raise ValueError(f"'{reference}' is in another file, so bundle them into one")
        try:
            target = (
                Registry().resolver_with_root(Resource.opaque(document)).lookup(reference).contents
            )
        except (Unresolvable, ValueError, TypeError):
            raise ValueError(f"'{reference}' points at nothing") from None
        beside = {key: item for key, item in value.items() if key != "$ref"}
        value = target | beside if isinstance(target, dict) else target
    raise ValueError("its references form a loop")


def inlined(schema: Any, document: dict[str, Any]) -> Any:
    """A schema without references or titles.

    A type inside itself becomes any value, and so does one whose reference cannot be followed.
    """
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
        try:
            target = follow(part, document)
        except ValueError:
            target = {key: value for key, value in part.items() if key != "$ref"}
        for key, value in target.items() if isinstance(target, dict) else ():
            if key == "properties" and isinstance(value, dict):
                tidied[key] = {name: tidy(field, inside) for name, field in value.items()}
            elif key not in _NOISE and not key.startswith("x-"):
                tidied[key] = value if key in _DATA else tidy(value, inside)
        return tidied

    return tidy(schema, ())


def whole_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool's parameters, inlined and merged. One too large for that keeps its references."""
    with suppress(ValueError):
        return merged(inlined(schema, schema))
    return merged(schema)


def merged(given: object) -> dict[str, Any]:
    """A schema with the parts of its `allOf` joined into it."""
    schema = given if isinstance(given, dict) else {}  # `true` is a schema too
    whole: dict[str, Any] = {}
    for part in [*map(merged, schema.get("allOf", [])), schema]:
        fields = dict(whole.get("properties", {}))
        for name, field in part.get("properties", {}).items():
            refines = isinstance(field, dict) and isinstance(fields.get(name), dict)
            fields[name] = fields[name] | field if refines else field
        own = part["required"] if isinstance(part.get("required"), list) else []
        required = [*whole.get("required", []), *own]
        whole |= part | {"properties": fields, "required": required}
    return whole


def choices_of(schema: dict[str, Any]) -> list[Any]:
    """The alternatives of a union."""
    return [*schema.get("anyOf", []), *schema.get("oneOf", [])]
