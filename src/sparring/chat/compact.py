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

_CALL_START = re.compile(r"\[\s*[^\W\d][\w.]*\(")
_JSON_WORDS = {"true": True, "false": False, "null": None}
_TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_TYPE_NAMES |= {"null": "None", "array": "list", "object": "dict"}


class CompactFormat:
    """For models whose chat template knows no tools. Arguments are literals, never evaluated."""

    name = "compact"

    def write(self, calls: Sequence[Call]) -> str:
        return f"[{', '.join(map(write_call, calls))}]"

    def parse(self, reply: str) -> list[Call]:
        start = _CALL_START.search(reply)
        if start is None:
            return []
        try:
            with warnings.catch_warnings(action="ignore"):  # about odd escapes in strings
                listed = ast.parse(reply[start.start() : reply.rfind("]") + 1], mode="eval").body
            if not isinstance(listed, ast.List):
                raise ValueError("not one list")
            return [_read_call(node) for node in listed.elts]
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise MalformedCall("invalid call syntax.") from None


def write_call(call: Call) -> str:
    """One call, as Python would spell it."""
    arguments = ", ".join(f"{key}={_literal(value)}" for key, value in call.arguments.items())
    return f"{call.name}({arguments})"


def list_tools(tools: Sequence[Tool]) -> str:
    """The part of the system prompt that offers these tools."""
    return "\n".join(["Call tools as [tool(name=value)]. Tools:", *map(_signature, tools)])


def _read_call(node: ast.expr) -> Call:
    if not isinstance(node, ast.Call) or node.args:
        raise ValueError("not a call with named arguments")
    name = ast.unparse(node.func)
    arguments: dict[Any, Any] = {item.arg: _read_literal(item.value) for item in node.keywords}
    if not re.fullmatch(r"[\w.]+", name) or len(arguments) < len(node.keywords):
        raise ValueError("not a plain name, or a repeated argument")
    require_plain(arguments)
    return Call(name=name, arguments=arguments)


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
        + ("" if name in required else f" = {_literal(schema.get('default'))}")
        for name, schema in tool.parameters.get("properties", {}).items()
    ]
    summary = tool.description.partition("\n")[0]
    return f"{tool.name}({', '.join(parameters)})" + (f": {summary}" if summary else "")


def _type_name(schema: dict[str, Any]) -> str:
    if "enum" in schema or "const" in schema:
        return "|".join(map(_literal, schema.get("enum", [schema.get("const")])))
    if "anyOf" in schema:
        return "|".join(map(_type_name, schema["anyOf"]))
    if isinstance(schema.get("items"), dict):
        return f"list[{_type_name(schema['items'])}]"
    if fields := schema.get("properties"):
        return "{" + ", ".join(f"{_literal(k)}: {_type_name(v)}" for k, v in fields.items()) + "}"
    kinds = schema.get("type", "any")
    return "|".join(_TYPE_NAMES.get(k, k) for k in ([kinds] if isinstance(kinds, str) else kinds))
