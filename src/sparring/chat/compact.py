"""The compact format: tools as signatures, calls as `[find_order(customer="Ada")]`."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

from sparring.chat.calls import MalformedCall
from sparring.jsontext import require_plain
from sparring.types import Call, Tool

HEADING = "Call tools as [tool(name=value)]. Tools:"
_STRING = r"""(?P<quote>"{3}|'{3}|"|')(?:\\.|[^\\])*?(?:(?P=quote)|\Z)"""
_STRING_OR_NAME = re.compile(rf"{_STRING}|(?<![\w.-])(?P<name>[^\W\d][\w.-]*)(?=\s*[(=])", re.S)
_JSON_WORDS = {"true": True, "false": False, "null": None}
TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
TYPE_NAMES |= {"null": "None", "array": "list", "object": "dict"}


class CompactFormat:
    """For models whose chat template knows no tools. Arguments are literals, never evaluated."""

    name = "compact"
    start = re.compile(r"\[\s*[^\W\d][\w.-]*\(")
    first_characters = "["

    def opening(self, tool: str | None) -> str:
        return f"[{tool}(" if tool else "["

    def write(self, calls: Sequence[Call]) -> str:
        return f"[{', '.join(map(write_call, calls))}]"

    def parse(self, reply: str) -> list[Call]:
        start = self.start.search(reply)
        if start is None:
            return []
        source, names = _with_plain_names(reply[start.start() : reply.rfind("]") + 1])
        try:
            with warnings.catch_warnings(action="ignore"):  # about odd escapes in strings
                listed = ast.parse(source, mode="eval").body
            if not isinstance(listed, ast.List):
                raise ValueError("not one list")
            return [_read_call(node, names) for node in listed.elts]
        except (SyntaxError, ValueError, TypeError, KeyError, RecursionError, MemoryError):
            raise MalformedCall("invalid call syntax.") from None


def write_call(call: Call) -> str:
    """One call, as Python would spell it."""
    arguments = ", ".join(f"{key}={_literal(value)}" for key, value in call.arguments.items())
    return f"{call.name}({arguments})"


def list_tools(tools: Sequence[Tool]) -> str:
    """The part of the system prompt that offers these tools."""
    return "\n".join([HEADING, *map(_signature, tools)])


def _with_plain_names(text: str) -> tuple[str, dict[str | None, str]]:
    """The text with stand-ins for names, since Python's parser refuses `get-order` and `from`."""
    names: dict[str | None, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match["name"] is None:
            return match[0]
        names[plain := f"name{len(names)}"] = match["name"]
        return plain

    return _STRING_OR_NAME.sub(stand_in, text), names


def _read_call(node: ast.expr, names: dict[str | None, str]) -> Call:
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name) or node.args:
        raise ValueError("not a call with named arguments")
    arguments = {names[item.arg]: _read_literal(item.value) for item in node.keywords}
    if len(arguments) < len(node.keywords):
        raise ValueError("a repeated argument")
    require_plain(arguments)
    return Call(name=names[node.func.id], arguments=arguments)


def _read_literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=word) if word in _JSON_WORDS:
            return _JSON_WORDS[word]
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_read_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_read_literal, keys), map(_read_literal, values), strict=True))
    raise ValueError("not a literal")


def _literal(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    return repr(value)


def _signature(tool: Tool) -> str:
    required = tool.parameters.get("required", [])
    parameters = [
        f"{name}: {_type_name(schema)}"
        + ("" if name in required else f" = {_literal(_table(schema).get('default'))}")
        for name, schema in tool.parameters.get("properties", {}).items()
    ]
    summary = tool.description.partition("\n")[0]
    return f"{tool.name}({', '.join(parameters)})" + (f": {summary}" if summary else "")


def _table(schema: object) -> dict[str, Any]:
    return schema if isinstance(schema, dict) else {}  # `true` is a schema too


def _type_name(given: object) -> str:
    schema = _table(given)
    if "enum" in schema or "const" in schema:
        return "|".join(map(_literal, schema.get("enum", [schema.get("const")])))
    if "anyOf" in schema:
        return "|".join(map(_type_name, schema["anyOf"]))
    if isinstance(schema.get("items"), dict):
        return f"list[{_type_name(schema['items'])}]"
    if fields := schema.get("properties"):
        return "{" + ", ".join(f"{_literal(k)}: {_type_name(v)}" for k, v in fields.items()) + "}"
    kinds = schema.get("type", "any")
    return "|".join(TYPE_NAMES.get(k, k) for k in ([kinds] if isinstance(kinds, str) else kinds))
