"""The compact format: tools as signatures, calls as `[find_order(customer="Ada")]`."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

from sparring.chat.calls import MalformedCall
from sparring.jsontext import require_plain
from sparring.types import Call

_STRING = r"""(?P<quote>"{3}|'{3}|"|')(?:\\.|[^\\])*?(?:(?P=quote)|\Z)"""
_STRING_OR_NAME = re.compile(rf"{_STRING}|(?<![\w.-])(?P<name>[^\W\d][\w.-]*)(?=\s*[(=])", re.S)
_JSON_WORDS = {"true": True, "false": False, "null": None}


class CompactFormat:
    """Python-style calls, for templates that know no tools. Arguments are never evaluated."""

    name = "compact"
    start = re.compile(r"\[\s*[^\W\d][\w.-]*\(")
    first_characters = "["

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
    arguments = ", ".join(f"{key}={literal(value)}" for key, value in call.arguments.items())
    return f"{call.name}({arguments})"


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


def literal(value: object) -> str:
    """A JSON value, as Python would spell it."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    return repr(value)
