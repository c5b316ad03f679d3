"""Reads an OpenAPI 3 file as tools."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sparring.chat.openai_format import ToolEntry
from sparring.chat.schemas import follow, inlined
from sparring.errors import InputError, describe
from sparring.jsontext import parse_json, require_plain
from sparring.textfiles import read_text
from sparring.types import Tool
from sparring.validation import validate

WHOLE_BODY = "whole body"
_METHODS = ("get", "head", "post", "put", "patch", "delete")
_FORM = "application/x-www-form-urlencoded"
_MOST_PARTS = 2_000_000  # YAML's aliases can multiply a small document without end


@dataclass(frozen=True)
class Operation:
    """A tool, and where in a request each of its arguments goes."""

    tool: Tool
    method: str
    path: str
    places: dict[str, tuple[str, str]]  # by argument: the part of the request, and the name there
    body: str | None  # "json" or "form"

    @property
    def writes(self) -> bool:
        """Whether HTTP allows it to change anything."""
        return self.method not in ("GET", "HEAD")


@dataclass(frozen=True)
class Spec:
    """`skipped` names the operations that cannot be tools, such as uploads."""

    operations: dict[str, Operation]
    skipped: list[str]
    url: str | None


class _TextLoader(yaml.SafeLoader):
    """YAML as OpenAPI means it: `on`, `no` and dates are text."""

    yaml_implicit_resolvers = {
        first: [rule for rule in rules if not rule[0].endswith(":timestamp")]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
        if first not in tuple("yYoO")
    } | {first: [("tag:yaml.org,2002:null", re.compile("^(null|Null|NULL)$"))] for first in "nN"}


def read_spec(path: Path) -> Spec:
    """The operations of a JSON or YAML file."""
    document = _read_document(path)
    operations: dict[str, Operation] = {}
    skipped, place = [], str(path)
    try:
        for route, item in document.get("paths", {}).items():
            item = follow(item, document)
            for method in (method for method in _METHODS if method in item):
                place = f"{path}, {method.upper()} {route}"
                if (found := _operation(method, route, item, document, place)) is None:
                    skipped.append(f"{method.upper()} {route}")
                elif operations.setdefault(found.tool.name, found) is not found:
                    raise ValueError(f"a second operation is named '{found.tool.name}'")
        url = next((server["url"] for server in document.get("servers") or []), None)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{place}: cannot be read ({describe(error)}). Correct it.") from None
    if not operations:
        raise InputError(f"{path} has no operation that could be a tool. Check its 'paths'.")
    return Spec(operations, skipped, url)


def _read_document(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        if text.lstrip().startswith("{"):
            document = parse_json(text)
        else:
            loader = _TextLoader(text)
            if root := loader.get_single_node():
                _count_parts(root, {})
            document = root and loader.construct_document(root)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} cannot be read ({describe(error):.200}). Correct it.") from None
    if not isinstance(document, dict) or not str(document.get("openapi")).startswith("3"):
        raise InputError(f"{path} is not OpenAPI 3. Convert a Swagger 2 file first.")
    return document


def _count_parts(node: yaml.Node, counted: dict[int, int]) -> int:
    if id(node) not in counted:
        inside = [] if isinstance(node, yaml.ScalarNode) else node.value
        children = [c for item in inside for c in (item if isinstance(item, tuple) else [item])]
        counted[id(node)] = 1 + sum(_count_parts(child, counted) for child in children)
    if counted[id(node)] > _MOST_PARTS:
        raise ValueError(f"it has over {_MOST_PARTS} parts")
    return counted[id(node)]


def _operation(
    method: str, route: str, item: dict[str, Any], document: dict[str, Any], place: str
) -> Operation | None:
    spec = item[method]
    if not route.startswith("/"):
        raise ValueError("a path must start with /")
    listed = [follow(p, document) for p in item.get("parameters", []) + spec.get("parameters", [])]
    arguments = [
        (p["in"], p["name"], _described(p, document), p.get("required") or p["in"] == "path")
        for p in {(p["in"], p["name"]): p for p in listed}.values()
        # Optional headers are for tracing and caching, and the key has a setting of its own.
        if p["in"] in ("path", "query") or (p["in"] == "header" and p.get("required"))
        if p["name"].lower() != "authorization"
    ]
    request, body = follow(spec.get("requestBody", {}), document), None
    if content := request.get("content"):
        media = next((name for name in content if "json" in name), _FORM)
        if media not in content:
            return None
        body = "form" if media == _FORM else "json"
        arguments += _body_arguments(inlined(content[media].get("schema", {}), document), request)
    properties, required, places = {}, [], {}
    for part, name, schema, needed in arguments:
        argument = _identifier(name)
        argument = f"{part}_{argument}" if argument in places else argument
        properties[argument], places[argument] = _modern(schema), (part, name)
        required += [argument] if needed else []
    parameters = {"type": "object", "properties": properties, "required": required}
    require_plain(parameters)
    entry = {
        "name": _identifier(spec.get("operationId") or f"{method} {route}"),
        "description": (spec.get("summary") or spec.get("description") or "").strip(),
        "parameters": parameters,
    }
    return Operation(validate(ToolEntry, entry, place).tool, method.upper(), route, places, body)


def _described(parameter: dict[str, Any], document: dict[str, Any]) -> Any:
    described = {key: parameter[key] for key in ["description"] if key in parameter}
    return inlined(parameter.get("schema", {}), document) | described


def _body_arguments(schema: Any, request: dict[str, Any]) -> Iterator[tuple[str, str, Any, bool]]:
    """An object's fields become arguments of their own, which small models write more easily."""
    parts = [schema, *schema.get("allOf", [])]
    fields = {name: field for part in parts for name, field in part.get("properties", {}).items()}
    required = [name for part in parts for name in part.get("required", [])]
    for name, field in fields.items():
        if not field.get("readOnly"):
            yield "body", name, field, name in required
    if not fields:
        yield WHOLE_BODY, "body", schema, bool(request.get("required"))


def _modern(schema: Any) -> Any:
    """OpenAPI 3.0's own keywords, as JSON Schema."""
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    if schema.pop("nullable", False) and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    for key, value in schema.items():
        if key == "properties":
            schema[key] = {name: _modern(field) for name, field in value.items()}
        elif key in ("allOf", "anyOf", "oneOf"):
            schema[key] = list(map(_modern, value))
        elif key in ("items", "additionalProperties", "not"):
            schema[key] = _modern(value)
    return schema


def _identifier(text: str) -> str:
    name = re.sub(r"\W+", "_", text).strip("_")
    return name if name.isidentifier() else f"_{name}"
