"""What a benchmark asks, and what a model answers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from sparring.chat.openai_format import ChatMessage
from sparring.types import Call, Tool

_TYPES = {"str": "string", "any": "string", "int": "integer", "float": "number", "bool": "boolean"}
_TYPES |= {"list": "array", "list(str)": "array", "tuple": "array", "dict": "object"}
_JSON_TYPES = {*_TYPES.values(), "null"}


class Answer(BaseModel):
    """One reply. With a `fault` it makes no calls."""

    text: str = ""
    calls: list[Call] = []
    fault: str | None = None  # "malformed", "reply_length" or "context_length"


@dataclass(frozen=True)
class Question:
    """A prompt and its check. A `task` is passed only if all of its questions are right."""

    id: str
    task: str
    category: str
    messages: Sequence[ChatMessage]
    tools: Sequence[Tool]
    expected: Any  # in the benchmark's own form
    check: Callable[[Answer], bool]

    def is_right(self, answer: Answer) -> bool:
        """Whether the answer passes. A fault never does, or it would count as declining to call."""
        return answer.fault is None and self.check(answer)


def tool_name(published: str) -> str:
    """The name as OpenAI's API allows it."""
    return re.sub(r"[^\w-]", "_", published)


def as_tool(name: str, description: str, parameters: object) -> Tool:
    """Make a tool from a benchmark's loose description of it."""
    schema: dict[str, Any] = {"properties": {}} | _as_schema(parameters) | {"type": "object"}
    return Tool(name=tool_name(name), description=description, parameters=schema)


def _as_schema(given: Any) -> dict[str, Any]:
    """A JSON Schema with JSON's type names, and without what a strict server would refuse."""
    schema = dict(given) if isinstance(given, dict) else {}
    if isinstance(kind := schema.pop("type", None), str):
        kind = _TYPES.get(kind.lower(), kind.lower())
        schema |= {"type": kind} if kind in _JSON_TYPES else {}
    if "items" in schema:
        schema["items"] = _as_schema(schema["items"])
    if isinstance(fields := schema.pop("properties", None), dict):
        schema["properties"] = {name: _as_schema(field) for name, field in fields.items()}
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    return schema
