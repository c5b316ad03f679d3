"""The valid calls of some tools, as a grammar in llguidance's dialect of Lark.

Its own JSON grammars fix the order of an object's keys, and a model that was taught another order
would lose every key that it passed over. So objects, and whatever can hold one, are spelt out here.
"""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from sparring.chat.calls import MAX_CALLS_PER_REPLY, CallFormat
from sparring.chat.compact import CompactFormat, literal
from sparring.chat.native import LlamaFormat
from sparring.chat.schemas import follow, merged
from sparring.chat.validity import modern, rewritten
from sparring.types import Schema, Tool

# Spaced as models usually write it. Free spacing lets a small model pad without end.
JSON_OPTIONS: Any = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
}
_MOST_KEYS = 63  # a rule remembers which it has seen in 64 bits
_NUMBER = r"/-?(0|[1-9][0-9]{0,29})(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,2})?/"  # always finite
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_OPEN = {"patternProperties", "minProperties", "maxProperties"}
_SHAPING = {"type", "properties", "required", "items"}
_MORE_CALLS = f"{{0,{MAX_CALLS_PER_REPLY - 1}}}"
_quoted = partial(json.dumps, ensure_ascii=False)


def calls_grammar(
    call_format: CallFormat, tools: Sequence[Tool], tag: Callable[[str], str], *, parallel: bool
) -> str:
    """The grammar from a reply's first call to its end. `tag` spells text that may be one token."""
    rules = _Rules(literal if isinstance(call_format, CompactFormat) else _quoted)
    more = _MORE_CALLS if parallel else None
    if isinstance(call_format, CompactFormat):
        calls = [f'{_quoted(tool.name + "(")} {rules.keywords(tool)} ")"' for tool in tools]
        start = f'"[" {_joined("call", ", ", more)} "]"'
    else:
        is_llama = isinstance(call_format, LlamaFormat)
        key = "parameters" if is_llama else "arguments"
        heads = (_quoted(f'{{"name": {_quoted(tool.name)}, "{key}": ') for tool in tools)
        calls = [f'{h} {rules.arguments(t)} "}}"' for h, t in zip(heads, tools, strict=True)]
        if is_llama:
            start = f"{tag('<|python_tag|>')}? {_joined('call', '; ', more)}"
        else:
            tagged = rules.add(rf'{tag("<tool_call>")} "\n" call "\n" {tag("</tool_call>")}')
            start = _joined(tagged, "\n", more)
    return "\n".join([f"start: {start}", f"call: {' | '.join(calls)}", *rules.lines])


class _Rules:
    """Collects a rule for each part of a schema. `spell` writes a value as the format does."""

    def __init__(self, spell: Callable[[Any], str]) -> None:
        self.lines: list[str] = []
        self._spell = spell
        self._root: Schema = {}
        self._referred: dict[str, str] = {}

    def add(self, body: str) -> str:
        self.lines.append(f"r{len(self.lines)}: {body}")
        return f"r{len(self.lines) - 1}"

    def arguments(self, tool: Tool) -> str:
        """A tool's arguments as a JSON object."""
        return self._value(self._open(tool) | {"type": "object"})

    def keywords(self, tool: Tool) -> str:
        """A tool's arguments as `name=value`."""
        schema = merged(whole := self._open(tool))
        if 0 < len(_fields(schema)) <= _MOST_KEYS or _is_listed(whole):
            return self._members(schema, lambda name: f"{name}=")
        member = self.add(rf'/[A-Za-z_][A-Za-z0-9_.-]*/ "=" {self._value({})}')
        return f"({_joined(member, ', ', '*')})?"

    def _open(self, tool: Tool) -> Schema:
        # To a validator, `format` is only a note. What that accepts must stay possible.
        self._root = rewritten(modern(tool.parameters), lambda part: _without(part, "format"))
        self._referred = {}
        return self._followed(self._root)

    def _followed(self, given: object) -> Schema:
        try:
            target = follow(given, self._root)
        except ValueError:
            return {}
        if not isinstance(target, dict):
            return {}
        parts = list(map(self._followed, target.get("allOf", [])))
        if parts and all("properties" in part for part in parts):  # one object, told in parts
            return _without(merged(target | {"allOf": parts}), "allOf")
        return target

    def _value(self, given: object) -> str:
        if not (isinstance(given, dict) and "$ref" in given):
            return self.add(self._body(self._followed(given)))
        if (key := json.dumps(given)) not in self._referred:  # named first, for a type in itself
            place, self._referred[key] = len(self.lines), self.add("")
            self.lines[place] = f"{self._referred[key]}: {self._body(self._followed(given))}"
        return self._referred[key]

    def _body(self, schema: Schema) -> str:
        kind = schema.get("type", "object" if "properties" in schema else None)
        if values := [schema["const"]] if "const" in schema else schema.get("enum"):
            return " | ".join(_quoted(self._spell(value)) for value in values)
        if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            is_choice = "allOf" not in schema or len(choices) == 1
            if is_choice and _SHAPING.isdisjoint(schema):
                return " | ".join(map(self._value, choices))
        elif isinstance(kind, list):
            return " | ".join(self._value(schema | {"type": one}) for one in kind)
        elif kind in ("boolean", "null"):
            return self._body({"enum": [None] if kind == "null" else [True, False]})
        elif kind == "number" and _BOUNDS.isdisjoint(schema):
            return _NUMBER
        elif kind == "object" and _is_listed(schema):
            return f'"{{" {self._members(merged(schema), lambda name: f"{_quoted(name)}: ")} "}}"'
        elif kind == "array" and "prefixItems" not in schema:
            return f'"[" {self._items(schema)} "]"'
        return self._left_to_llguidance(schema)

    def _members(self, schema: Schema, key: Callable[[str], str]) -> str:
        """Each required key once and each other at most once, in any order."""
        if not (fields := _fields(schema)):
            return '""'
        members = [f"{_quoted(key(name))} {self._value(field)}" for name, field in fields.items()]
        required, name = len(set(schema["required"])), f"r{len(self.lines)}"
        ways = (
            f"{member} {name}_rest::set_bit({bit}) %if bit_clear({bit})"
            for bit, member in enumerate(members)
        )
        may_end = f" %if is_ones([0:{required}])" if required else ""
        self.lines += [
            f"{name}::_: {' | '.join(ways)}",
            f'{name}_rest::_: ""{may_end} | ", " {name}::_ %if not(is_ones([0:{len(fields)}]))',
        ]
        return f"{name}::0" if required else f"{self.add(f'{name}::0')}?"

    def _items(self, schema: Schema) -> str:
        least, most = int(schema.get("minItems", 0)), schema.get("maxItems")
        if most == 0:
            return '""'
        more = f"{{{max(0, least - 1)},{'' if most is None else int(most) - 1}}}"
        items = _joined(self._value(schema.get("items")), ", ", None if most == 1 else more)
        return items if least else f"({items})?"

    def _left_to_llguidance(self, schema: Schema) -> str:
        """As much of a schema as can be enforced."""
        if '"$ref"' in json.dumps(schema):
            moved = partial(rewritten, rule=_with_moved_reference)
            schema = moved(schema) | {"$defs": {"root": moved(self._root)}}
        weaker = [schema, _without(schema, "pattern"), {"type": schema.get("type")}, {}]
        options = {"x-guidance": JSON_OPTIONS | {"lenient": True}}
        return next(filter(_compiles, (f"%json {json.dumps(one | options)}" for one in weaker)))


def _fields(schema: Schema) -> dict[str, Any]:
    """An object's fields, the required ones first."""
    return {**dict.fromkeys(schema["required"]), **schema["properties"]}


def _is_listed(schema: Schema) -> bool:
    """Whether an object has only the fields that it names. Small models would invent others."""
    is_closed = not schema.get("additionalProperties") and _OPEN.isdisjoint(schema)
    return is_closed and "properties" in schema and len(_fields(merged(schema))) <= _MOST_KEYS


def _joined(item: str, separator: str, more: str | None) -> str:
    return f"{item} ({_quoted(separator)} {item}){more}" if more else item


def _without(schema: Schema, keyword: str) -> Schema:
    return {key: value for key, value in schema.items() if key != keyword}


def _with_moved_reference(part: Schema) -> Schema:
    target = part.get("$ref")
    return (
        part | {"$ref": target.replace("#", "#/$defs/root", 1)} if isinstance(target, str) else part
    )


@lru_cache(maxsize=4096)
def _compiles(body: str) -> bool:
    from llguidance import LLMatcher

    return not LLMatcher.validate_grammar(f"start: {body}")
