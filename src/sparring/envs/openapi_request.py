"""Writes a call as an HTTP request, in the styles that its operation names."""

import base64
import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from sparring.envs.openapi_spec import FORM, MULTIPART, WHOLE_BODY, Operation, Slot
from sparring.types import Call

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "|"}
_Filled = list[tuple[Slot, Any]]


def request_for(
    operation: Operation, call: Call, key: str | None, cookies: Mapping[str, str]
) -> tuple[str, dict[str, Any]]:
    """Return the path with its query, and httpx's options. A bad call raises ValueError."""
    if unknown := call.arguments.keys() - operation.slots.keys():
        raise ValueError(f"{min(unknown)}: no such argument.")
    parts: dict[str, _Filled] = defaultdict(list)
    for argument, slot in operation.slots.items():
        given = argument if argument in call.arguments else slot.fallback
        if given and (call.arguments[given] is not None or "body" in slot.part):
            parts[slot.part].append((slot, call.arguments[given]))
    if key:
        parts[operation.key.part].append((operation.key, credential(operation.key, key)))
    path = operation.path
    for slot, value in parts["path"]:
        if (text := _joined(slot, value)) in ("", ".", ".."):  # these would reach another route
            raise ValueError(f"{slot.name}: not a valid id.")
        path = path.replace(f"{{{slot.name}}}", text)
    headers = {slot.name: _joined(slot, value).strip() for slot, value in parts["header"]}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise ValueError("a header takes only printable ASCII.")
    if jar := {**cookies, **dict(_all_pairs(parts["cookie"]))}:
        headers["Cookie"] = "; ".join(f"{name}={value}" for name, value in jar.items())
    query = _as_query(parts["query"])
    return path + (query and f"?{query}"), _with_body(operation.media_type, parts, headers)


def credential(slot: Slot, key: str) -> str:
    """Format the API key for its scheme. For basic authentication, give `user:password`."""
    if slot.style == "Basic":
        return f"Basic {base64.b64encode(key.encode()).decode()}"
    return f"Bearer {key}" if slot.style == "Bearer" else key


def _with_body(
    kind: str | None, parts: Mapping[str, _Filled], headers: dict[str, str]
) -> dict[str, Any]:
    if kind is None:
        return {"headers": headers}
    fields = parts["body"]
    body = next((value for _, value in parts[WHOLE_BODY]), {s.name: value for s, value in fields})
    if kind not in (FORM, MULTIPART):
        named = {"Content-Type": "application/json" if "*" in kind else kind}
        return {"headers": headers | named, "content": json.dumps(body)}
    if not isinstance(body, dict):
        raise ValueError("body: a form takes an object.")
    fields = fields or [(Slot("body", name), value) for name, value in body.items()]
    fields = [(slot, value) for slot, value in fields if value is not None]
    if kind == FORM:
        return {"headers": headers | {"Content-Type": FORM}, "content": _as_query(fields)}
    files = [
        (slot.name, (None, _text(item), "application/json" if slot.style == "json" else None))
        for slot, value in fields
        for item in (value if isinstance(value, list) and slot.style != "json" else [value])
    ]
    return {"headers": headers, "files": files}


def _as_query(filled: _Filled) -> str:
    return "&".join(f"{name}={value}" for name, value in _all_pairs(filled))


def _all_pairs(filled: _Filled) -> list[tuple[str, str]]:
    return [pair for slot, value in filled for pair in _pairs(slot, value)]


def _pairs(slot: Slot, value: Any) -> list[tuple[str, str]]:
    """Serialise a value for a query, a cookie or a form."""
    name = quote(slot.name, safe="[]")
    if slot.style == "deepObject" and isinstance(value, dict | list):
        inner = value.items() if isinstance(value, dict) else enumerate(value)
        deeper = [(Slot(slot.part, f"{slot.name}[{k}]", slot.style), item) for k, item in inner]
        return _all_pairs([(own, item) for own, item in deeper if item is not None])
    if slot.explode and slot.style != "json" and isinstance(value, dict):
        return [(_escaped(slot, key), _escaped(slot, item)) for key, item in value.items()]
    if slot.explode:
        return [(name, item) for item in _items(slot, value)]
    return [(name, _DELIMITERS.get(slot.style, ",").join(_items(slot, value)))]


def _joined(slot: Slot, value: Any) -> str:
    """Serialise a value for a path or a header."""
    if slot.style == "matrix":
        return "".join(f";{name}={item}" for name, item in _pairs(slot, value))
    items = _items(slot, value)
    if slot.explode and slot.style != "json" and isinstance(value, dict):
        items = [f"{key}={item}" for key, item in zip(items[::2], items[1::2], strict=True)]
    if slot.style == "label":
        return "." + ("." if slot.explode else ",").join(items)
    return ",".join(items)


def _items(slot: Slot, value: Any) -> list[str]:
    if slot.style == "json":
        value = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    return [_escaped(slot, item) for item in (value if isinstance(value, list) else [value])]


def _escaped(slot: Slot, value: object) -> str:
    safe = "=+/:" if slot.part == "cookie" else ""  # few servers decode a cookie
    return _text(value) if slot.part == "header" else quote(_text(value), safe=safe)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
