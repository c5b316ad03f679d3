"""xLAM's rows: a `query`, its `answers`, and `tools` whose parameters have Python's types."""

import re

from sparring.data.formats.common import Exchange, Json, parsed

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object"}
_TYPES |= {name: name for name in (*_TYPES.values(), "array")}
_TYPES |= dict.fromkeys(("list", "tuple", "set"), "array")
_KEPT = ("description", "default")
_TYPE = re.compile(r"(?:optional\[)?(\w*)(?:\[(.*)\])?")


def recognises(row: Json) -> bool:
    return "query" in row and "answers" in row


def exchanges(row: Json) -> list[Exchange]:
    reply = {"role": "assistant", "tool_calls": row["answers"]}
    tools = list(map(_tool, parsed(row.get("tools", []))))
    return [Exchange([{"role": "user", "content": row["query"]}], reply, tools)]


def _tool(tool: Json) -> Json:
    given = tool.get("parameters") or {}
    if "function" in tool or given.get("type") == "object":  # it has a JSON Schema already
        return tool
    properties, required = {}, []
    for name, field in given.items():
        if field is not None:
            kind = str(field.get("type", "")).lower()
            kept = {key: field[key] for key in _KEPT if field.get(key) not in (None, "")}
            properties[name] = _schema(kind) | kept
            is_optional = "optional" in kind or "default" in kind or "default" in kept
            required += [name] if field.get("required", not is_optional) else []
    return tool | {"parameters": {"type": "object", "properties": properties, "required": required}}


def _schema(kind: str) -> Json:
    found = _TYPE.match(kind.strip())
    if not found or found[1] not in _TYPES:
        return {}
    items = _schema(found[2]) if found[1] in ("list", "set") and found[2] else {}
    return {"type": _TYPES[found[1]]} | ({"items": items} if items else {})
