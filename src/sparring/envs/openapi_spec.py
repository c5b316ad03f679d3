"""Reads an OpenAPI 3 file as tools."""

import re
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from sparring.chat.openai_format import ToolEntry
from sparring.chat.schemas import follow, inlined, merged
from sparring.chat.validity import modern, rewritten
from sparring.envs.openapi_file import read_document
from sparring.errors import InputError, describe
from sparring.jsontext import require_plain
from sparring.types import Tool
from sparring.validation import validate

WHOLE_BODY = "whole body"
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_METHODS = ("get", "head", "post", "put", "patch", "delete")
_OWN_HEADERS = ("authorization", "accept", "content-type")  # OpenAPI says to ignore these
_UNREADABLE = (InputError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
Json = dict[str, Any]


@dataclass(frozen=True)
class Slot:
    """Where a value goes in a request, and how it is written there."""

    part: str  # "path", "query", "header", "cookie", "body" or WHOLE_BODY
    name: str
    style: str = "form"  # or "json"
    explode: bool = True
    fallback: str | None = None  # the argument whose value it takes if it is given none


@dataclass(frozen=True)
class Operation:
    """A tool, and where in a request each of its arguments goes."""

    tool: Tool
    method: str
    path: str
    slots: dict[str, Slot]  # by argument
    media_type: str | None  # of its body
    key: Slot  # where the API's key goes. In `Authorization`, its `style` is the scheme

    @property
    def writes(self) -> bool:
        return self.method not in ("GET", "HEAD")


@dataclass(frozen=True)
class Spec:
    """A file's operations, why any were `skipped`, and its first server's URL."""

    operations: dict[str, Operation]
    skipped: list[str]
    url: str | None


class _Argument(NamedTuple):
    slot: Slot
    schema: Any
    is_required: bool


def read_spec(path: Path) -> Spec:
    """Read a JSON or YAML file, skipping the operations that cannot be read."""
    document = read_document(path)
    operations: dict[str, Operation] = {}
    skipped: list[str] = []

    @contextmanager
    def skipping(what: str) -> Iterator[None]:
        try:
            yield
        except _UNREADABLE as error:
            is_worded = type(error) in (InputError, ValueError)
            skipped.append(f"{what}, since {error if is_worded else describe(error)}".rstrip("."))

    paths = document["paths"] if isinstance(document.get("paths"), dict) else {}
    for route in (route for route in paths if not route.startswith("x-")):
        with skipping(route):
            item = follow(paths[route], document)
            for method in (method for method in _METHODS if method in item):
                with skipping(f"{method.upper()} {route}"):
                    found = _operation(method, route, item, document, operations)
                    operations[found.tool.name] = found
    if not operations:
        cause = f" The first left out is {skipped[0]}." if skipped else ""
        raise InputError(f"{path} has no operation that could be a tool.{cause} Check its 'paths'.")
    url = None
    with suppress(*_UNREADABLE):
        url = str(document["servers"][0]["url"])
        for name, variable in document["servers"][0].get("variables", {}).items():
            url = url.replace(f"{{{name}}}", str(variable["default"]))
    return Spec(operations, skipped, url)


def _operation(
    method: str, route: str, item: Json, document: Json, taken: Container[str]
) -> Operation:
    spec = item[method]
    if not route.startswith("/"):
        raise ValueError("a path must start with /")
    key = _key_slot(spec.get("security") or document.get("security") or [], document)
    given = [*(item.get("parameters") or []), *(spec.get("parameters") or [])]
    given = [p | {"in": p["in"].strip().lower()} for p in (follow(one, document) for one in given)]
    listed = {(p["in"], p["name"]): p for p in given}
    arguments = [_parameter(p, document) for p in listed.values() if _is_argument(p, key)]
    request, media_type = follow(spec.get("requestBody") or {}, document), None
    if content := request.get("content"):
        known = [*(name for name in content if "json" in name), FORM, MULTIPART, "*/*"]
        if not (media_type := next((name for name in known if name in content), None)):
            raise ValueError("it takes neither JSON nor a form")
        arguments += _body_arguments(content[media_type] or {}, request, document, media_type)
    slots, parameters = _as_parameters(arguments)
    name = _identifier(str(spec.get("operationId") or f"{method} {route}"))
    if name in taken and (name := _identifier(f"{method} {route}")) in taken:
        raise ValueError(f"another operation is named '{name}'")
    description = str(spec.get("summary") or spec.get("description") or "").strip()
    entry = {"name": name, "description": description, "parameters": parameters}
    tool = validate(ToolEntry, entry, "it is not valid").tool
    return Operation(tool, method.upper(), route, slots, media_type, key)


def _key_slot(security: list[Json], document: Json) -> Slot:
    schemes = (document.get("components") or {}).get("securitySchemes") or {}
    names = [name for choice in security for name in choice if name in schemes] or list(schemes)
    scheme = follow(schemes[names[0]], document) if names else {}
    if scheme.get("type") == "apiKey":
        return Slot(scheme["in"], scheme["name"])
    is_basic = str(scheme.get("scheme")).lower() == "basic"
    return Slot("header", "Authorization", "Basic" if is_basic else "Bearer")


def _is_argument(parameter: Json, key: Slot) -> bool:
    """Whether the agent supplies it. The API key and optional headers are left out."""
    part, name = parameter["in"], parameter["name"].lower()
    if part == "header" and (name in _OWN_HEADERS or not parameter.get("required")):
        return False
    return (part, name) != (key.part, key.name.lower())


def _parameter(parameter: Json, document: Json) -> _Argument:
    part, [media] = parameter["in"], list(parameter.get("content", {"": parameter}).values())[:1]
    if part not in ("path", "query", "header", "cookie"):
        raise ValueError(f"a parameter is in '{part}'")
    style = parameter.get("style", "simple" if part in ("path", "header") else "form")
    explode = parameter.get("explode", style == "form")
    is_json = any("json" in name for name in parameter.get("content", {}))
    schema = inlined(media.get("schema") or {}, document)
    described = {"description": parameter["description"]} if "description" in parameter else {}
    return _Argument(
        Slot(part, parameter["name"], "json" if is_json else style, explode),
        (schema if isinstance(schema, dict) else {}) | described,
        bool(parameter.get("required")) or part == "path",
    )


def _body_arguments(media: Json, request: Json, document: Json, kind: str) -> Iterator[_Argument]:
    """An object's fields become arguments of their own, which small models write more easily."""
    schema = rewritten(inlined(media.get("schema") or {}, document), _writable)
    whole = merged(schema)
    choices = [merged(one) for key in ("oneOf", "anyOf") for one in whole.get(key, [])]
    if not whole["properties"] or any(choice["properties"] for choice in choices):
        yield _Argument(Slot(WHOLE_BODY, "body"), schema, bool(request.get("required")))
        return
    for name, field in whole["properties"].items():
        facts, encoding = merged(field), (media.get("encoding") or {}).get(name) or {}
        formats = (facts.get("format"), merged(facts.get("items")).get("format"))
        if kind == MULTIPART and ("binary" in formats or "contentMediaType" in facts):
            raise ValueError("it takes a file")
        # Where `encoding` gives no style, a field is written as its media type has it.
        is_object = facts.get("type") == "object" or bool(facts["properties"])
        is_json = "json" in encoding.get("contentType", "json" if is_object else "")
        is_styled = not {"style", "explode"}.isdisjoint(encoding)
        style = encoding.get("style", "json" if is_json and not is_styled else "form")
        slot = Slot("body", name, style, encoding.get("explode", style == "form"))
        yield _Argument(slot, field, name in whole["required"])


def _writable(schema: Json) -> Json:
    """Drop `readOnly` fields, which the server fills in even where they are required."""
    if "allOf" in schema and merged(schema)["properties"]:
        schema = {key: value for key, value in merged(schema).items() if key != "allOf"}
    if not isinstance(fields := schema.get("properties"), dict):
        return schema
    own = {name for name, field in fields.items() if merged(field).get("readOnly")}
    schema["properties"] = {name: field for name, field in fields.items() if name not in own}
    if isinstance(schema.get("required"), list):
        schema["required"] = [name for name in dict.fromkeys(schema["required"]) if name not in own]
    return schema


def _as_parameters(arguments: list[_Argument]) -> tuple[dict[str, Slot], Json]:
    slots: dict[str, Slot] = {}
    properties: Json = {}
    required = []
    for slot, schema, is_required in arguments:
        argument = first = _identifier(slot.name)
        while argument in slots:
            argument = _identifier(f"{slot.part}_{argument}")
        # A body that repeats the id in the path need not be told it twice.
        repeats = slot.part == "body" and first != argument and slots[first].part == "path"
        if repeats and is_required and merged(schema).get("type") == properties[first].get("type"):
            slot, is_required = replace(slot, fallback=first), False
        slots[argument], properties[argument] = slot, modern(schema)
        required += [argument] if is_required else []
    parameters = {"type": "object", "properties": properties, "required": required}
    require_plain(parameters)
    return slots, parameters


def _identifier(text: str) -> str:
    name = re.sub(r"\W+", "_", text).strip("_")
    return name if name.isidentifier() else f"_{name}"
