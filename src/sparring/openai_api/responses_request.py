"""A request to OpenAI's Responses API, as the chat completion request that asks the same."""

from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

from sparring.openai_api.protocol import Refusal
from sparring.openai_api.reply import Json
from sparring.validation import validate

_ALIKE = ("temperature", "top_p", "parallel_tool_calls", "stream", "seed")
_NEED_STORAGE = ("previous_response_id", "conversation", "prompt", "background")


class _Item(BaseModel):
    type: Literal["message", "function_call", "function_call_output", "reasoning"] = "message"
    role: str | None = None
    content: Any = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    output: Any = None


class _Function(BaseModel, extra="allow"):
    type: Literal["function"]  # the others run on OpenAI's servers
    name: str


class _Allowed(BaseModel):
    type: Literal["allowed_tools"]
    mode: str
    tools: list[_Function]


class _Text(BaseModel):
    format: Json | None = None


class _Request(BaseModel):
    input: list[_Item] = Field(min_length=1)
    instructions: str = ""
    tools: list[_Function] = []
    tool_choice: Literal["auto", "none", "required"] | _Function | _Allowed = "auto"
    text: _Text = _Text()
    max_output_tokens: int | None = Field(default=None, ge=1)
    top_logprobs: Literal[0] = 0

    @field_validator("input", mode="before")
    @classmethod
    def _accept_text(cls, given: object) -> object:
        return [{"role": "user", "content": given}] if isinstance(given, str) else given


def as_chat_request(body: Any) -> Json:
    if not isinstance(body, dict):
        raise Refusal(400, "send a JSON object.")
    for key in filter(body.get, _NEED_STORAGE):
        raise Refusal(400, f"nothing is stored here, so '{key}' cannot work. Send all the 'input'.")
    request = validate(_Request, {k: v for k, v in body.items() if v is not None}, "the request")
    shape = request.text.format
    return {key: body[key] for key in _ALIKE if key in body} | {
        "messages": _messages(request),
        "tools": list(map(_wrapped, request.tools)),
        "tool_choice": _choice(request.tool_choice),
        "max_tokens": request.max_output_tokens,
        "response_format": shape and {"type": shape.get("type"), "json_schema": shape},
    }


def _messages(request: _Request) -> list[Json]:
    """A reply's text and its calls are items of their own here, but one message to a model."""
    messages: list[Json] = []
    if request.instructions:
        messages.append({"role": "system", "content": request.instructions})
    for item in request.input:
        if item.type == "message":
            messages.append({"role": item.role, "content": item.content})
        elif item.type == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item.call_id, "content": item.output})
        elif item.type == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            function = {"name": item.name, "arguments": item.arguments}
            entry = {"id": item.call_id, "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(entry)
    return messages


def _wrapped(function: _Function) -> Json:
    return {"type": "function", "function": function.model_dump(exclude={"type"})}


def _choice(choice: str | _Function | _Allowed) -> str | Json:
    if isinstance(choice, _Allowed):
        return {"allowed_tools": {"mode": choice.mode, "tools": list(map(_wrapped, choice.tools))}}
    return choice if isinstance(choice, str) else _wrapped(choice)
