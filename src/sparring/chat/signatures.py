"""Tools as signatures, for the compact formats. Change `signatures.jinja` with this."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from sparring.chat.compact import literal
from sparring.chat.schemas import choices_of, merged, whole_schema
from sparring.types import Tool

TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
TYPE_NAMES |= {"null": "None", "array": "list", "object": "dict"}
CONSTRAINTS = ("format", "pattern", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")


def list_tools(
    tools: Sequence[Tool], example: str = "[tool(name=value)]", *, brief: bool = True
) -> str:
    """A line for each tool. Unless `brief`, its other descriptions follow, indented."""
    signatures = (_signature(tool.model_dump_json(), brief) for tool in tools)
    return "\n".join([f"Call tools as {example}. Tools:", *signatures])


def parameter_notes(tool: Tool) -> list[str]:
    """An indented line for each parameter and nested field that has a description."""
    fields = whole_schema(tool.parameters)["properties"]
    return [f"  {note}" for name, field in fields.items() for note in _notes(name, field)]


@lru_cache(maxsize=1024)  # every reply's prompt lists the tools again
def _signature(dumped: str, brief: bool) -> str:
    tool = Tool.model_validate_json(dumped)
    schema = whole_schema(tool.parameters)
    parameters = [
        f"{name}: {_type_name(field, brief)}"
        + ("" if name in schema["required"] else f" = {literal(merged(field).get('default'))}")
        for name, field in schema["properties"].items()
    ]
    summary, *rest = tool.description.split("\n")
    first = f"{tool.name}({', '.join(parameters)})" + (f": {summary}" if summary else "")
    details = [f"  {line.strip()}" for line in rest if line.strip()] + parameter_notes(tool)
    return first if brief else "\n".join([first, *details])


def _notes(path: str, given: object) -> Iterator[str]:
    schema = merged(given)
    if words := schema.get("description", "").split():
        yield f"{path}: {' '.join(words)}"
    for choice in choices_of(schema):
        yield from _notes(path, choice)
    if "items" in schema:
        yield from _notes(f"{path}[]", schema["items"])
    for name, field in schema["properties"].items():
        yield from _notes(f"{path}.{name}", field)


def _type_name(given: object, brief: bool) -> str:
    schema = merged(given)
    limits = [] if brief else [f"{key} {schema[key]}" for key in CONSTRAINTS if key in schema]
    return _shape(schema, brief) + (f" ({', '.join(limits)})" if limits else "")


def _shape(schema: dict[str, Any], brief: bool) -> str:
    if "enum" in schema or "const" in schema:
        return "|".join(map(literal, schema.get("enum", [schema.get("const")])))
    if choices := choices_of(schema):
        return "|".join(_type_name(choice, brief) for choice in choices)
    if isinstance(schema.get("items"), dict):
        return f"list[{_type_name(schema['items'], brief)}]"
    if schema["properties"]:
        fields = [
            f"{literal(name)}{'' if brief or name in schema['required'] else '?'}: "
            + _type_name(field, brief)
            for name, field in schema["properties"].items()
        ]
        return "{" + ", ".join(fields) + "}"
    if not brief and "prefixItems" in schema:
        return f"[{', '.join(_type_name(item, brief) for item in schema['prefixItems'])}]"
    if not brief and isinstance(schema.get("additionalProperties"), dict):
        return f"dict[str, {_type_name(schema['additionalProperties'], brief)}]"
    kinds = schema.get("type", "any")
    return "|".join(TYPE_NAMES.get(k, k) for k in ([kinds] if isinstance(kinds, str) else kinds))
