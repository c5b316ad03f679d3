"""Messages and tools as OpenAI's chat API writes them, in requests and in logs."""

import json
from typing import Any, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from sparring.chat.calls import CallFormat, with_calls
from sparring.chat.validity import require_schema, without_padding
from sparring.jsontext import json_or_text, parse_json
from sparring.types import Call, Message, Role, Tool

_ARGUMENT_KEYS = ("arguments", "args", "parameters", "input")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")  # OpenAI, Anthropic and MCP


class CallBody(BaseModel):
    """A call. The API sends its arguments as JSON text, and many logs hold them parsed."""

    name: str = Field(min_length=1)
    arguments: dict[str, Any] = {}

    @field_validator("arguments", mode="before")
    @classmethod
    def _parse(cls, arguments: object) -> object:
        if not isinstance(arguments, str | None):
            return arguments
        try:
            given = parse_json(arguments or "{}")
            return json_or_text(given) if isinstance(given, str) else given  # encoded twice
        except ValueError as error:
            raise ValueError(f"not valid JSON ({error}).") from None


class ToolCall(BaseModel):
    """An entry of `tool_calls`."""

    id: str | None = None
    function: CallBody

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_call(cls, given: object) -> object:
        """transformers and LangChain leave the wrapper out."""
        if not isinstance(given, dict) or "function" in given or "name" not in given:
            return given
        arguments = next((given[key] for key in _ARGUMENT_KEYS if key in given), None)
        return {"id": given.get("id"), "function": {"name": given["name"], "arguments": arguments}}

    @property
    def call(self) -> Call:
        return Call(name=self.function.name, arguments=self.function.arguments)


class ChatMessage(BaseModel):
    """A message. Keys that change nothing here, such as `name`, are ignored."""

    role: Role
    content: str = ""
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_other_spellings(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        role = str(given.get("role")).lower()
        message = given | {"role": {"developer": "system", "function": "tool"}.get(role, role)}
        if given.get("function_call"):  # the API's earlier form
            message["tool_calls"] = [{"function": given["function_call"]}]
        if given.get("refusal") and not given.get("content"):
            message["content"] = given["refusal"]
        return message

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: object) -> object:
        if not isinstance(content, list):
            return "" if content is None else content
        parts = [part if isinstance(part, dict) else {"text": part} for part in content]
        texts = [part.get("refusal") or part.get("text") for part in parts]
        for part, text in zip(parts, texts, strict=True):
            if not isinstance(text, str):
                raise ValueError(f"only text parts are supported, not {part.get('type')!r:.40}.")
        return "\n".join(map(str, texts))


class ToolEntry(BaseModel):
    """An entry of `tools`, with or without its `function` wrapper."""

    name: str = Field(min_length=1)
    description: str | None = None
    parameters: dict[str, Any] | None = None
    annotations: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, given: object) -> object:
        entry = (given.get("function") or given) if isinstance(given, dict) else None
        if not isinstance(entry, dict):
            return given
        schema = next(filter(None, map(entry.get, _SCHEMA_KEYS)), entry.get("parameters"))
        schema = json_or_text(schema) if isinstance(schema, str) else schema
        return entry | {"parameters": without_padding(schema)}

    @model_validator(mode="after")
    def _require_a_schema(self) -> Self:
        require_schema(self.parameters or {})
        return self

    @property
    def tool(self) -> Tool:
        return Tool.model_validate(self.model_dump(exclude={"annotations"}, exclude_none=True))

    @property
    def only_reads(self) -> bool:
        """Whether the tool is marked as read-only, as an MCP tool can be."""
        return (self.annotations or {}).get("readOnlyHint") is True


def tool_entry(tool: Tool) -> dict[str, Any]:
    """A tool as an entry of `tools`."""
    return {"type": "function", "function": tool.model_dump()}


def call_entry(call: Call, call_id: str) -> dict[str, Any]:
    """A call as an entry of `tool_calls`."""
    body = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": call_id, "type": "function", "function": body}


def as_message(message: ChatMessage, call_format: CallFormat) -> Message:
    """A message as a model would have written it."""
    calls = [entry.call for entry in message.tool_calls or []]
    return Message(message.role, with_calls(call_format, message.content, calls))


def results_in_call_order(messages: list[ChatMessage]) -> list[ChatMessage]:
    """The messages with parallel calls' results in the order of the calls, as ids say."""
    placed: list[tuple[int, int, ChatMessage]] = []
    ids: list[str | None] = []
    for index, message in enumerate(messages):
        if message.role != "tool":
            ids = [entry.id for entry in message.tool_calls or []]
            placed.append((index, -1, message))
        else:
            known = message.tool_call_id in ids
            place = ids.index(message.tool_call_id) if known else len(ids)
            placed.append((placed[-1][0] if placed else 0, place, message))
    return [message for *_, message in sorted(placed, key=lambda entry: entry[:2])]
