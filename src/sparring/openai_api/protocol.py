"""What a chat completion request may hold."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from sparring.chat.openai_format import ChatMessage, ToolEntry
from sparring.types import Tool

# Ignoring these would give something other than was asked for.
_ONLY_NEUTRAL: dict[str, object] = {
    "n": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logprobs": False,
    "logit_bias": {},
    "functions": [],
}


class Refusal(Exception):
    """A request that gets an error status."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": code}}


class NamedChoice(BaseModel):
    """A `tool_choice` that names its tool."""

    function: ToolEntry


class AllowedTools(BaseModel):
    mode: Literal["auto", "required"]
    tools: list[ToolEntry]


class AllowedChoice(BaseModel):
    """A `tool_choice` that narrows the tools."""

    allowed_tools: AllowedTools


class StreamOptions(BaseModel):
    include_usage: bool = False


class NamedSchema(BaseModel):
    """The `json_schema` of a response format. It is enforced whatever its `strict` says."""

    definition: dict[str, Any] = Field(default={}, alias="schema")


class ResponseFormat(BaseModel):
    """Free text, any JSON object, or JSON that fits a schema."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _require_the_schema(self) -> Self:
        if self.type == "json_schema" and self.json_schema is None:
            raise ValueError("add 'json_schema', with the schema under 'schema'.")
        return self

    @property
    def wanted(self) -> dict[str, Any] | None:
        """The schema that the reply must fit."""
        if self.type == "json_schema" and self.json_schema:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class ChatRequest(BaseModel):
    """A request's body. Keys that change no reply, such as `user` and `model`, are ignored."""

    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[ToolEntry] = []
    tool_choice: Literal["auto", "none", "required"] | NamedChoice | AllowedChoice = "auto"
    parallel_tool_calls: bool = True
    temperature: float = Field(default=0.0, ge=0, le=2)
    top_p: float = Field(default=1.0, ge=0, le=1)
    seed: int | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    stop: list[Annotated[str, Field(min_length=1)]] = Field(default=[], max_length=4)
    response_format: ResponseFormat = ResponseFormat()
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_is_not_supported(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("send a JSON object.")
        given = {key: value for key, value in given.items() if value is not None}
        for key, neutral in _ONLY_NEUTRAL.items():
            if given.get(key, neutral) != neutral:
                raise ValueError(f"'{key}' is not supported. Leave it out.")
        return given

    @field_validator("stop", mode="before")
    @classmethod
    def _accept_one(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("temperature")
    @classmethod
    def _round_to_greedy(cls, temperature: float) -> float:
        return temperature if temperature > 1e-4 else 0.0  # logits divided by less would overflow

    @model_validator(mode="after")
    def _require_something_to_answer(self) -> Self:
        if self.messages[-1].role == "assistant":
            raise ValueError("the last message must not be the assistant's.")
        if self.must_call and not self.allowed:
            raise ValueError("'tool_choice' asks for a tool that 'tools' does not list.")
        return self

    @property
    def must_call(self) -> bool:
        """Whether a reply without a call would be wrong."""
        if isinstance(self.tool_choice, AllowedChoice):
            return self.tool_choice.allowed_tools.mode == "required"
        return self.tool_choice not in ("auto", "none")

    @property
    def listed(self) -> list[Tool]:
        """The tools for the prompt. A forced call is steered to its own, so it may see them all."""
        return [entry.tool for entry in self.tools if self.must_call or entry.name in self.allowed]

    @property
    def most_tokens(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    def stop_in(self, text: str) -> int | None:
        """Where the first `stop` text begins."""
        return min((text.index(stop) for stop in self.stop if stop in text), default=None)

    @property
    def allowed(self) -> list[str]:
        """The names of the tools that may be called."""
        names, choice = [tool.name for tool in self.tools], self.tool_choice
        if isinstance(choice, NamedChoice):
            return [name for name in names if name == choice.function.name]
        if isinstance(choice, AllowedChoice):
            chosen = {tool.name for tool in choice.allowed_tools.tools}
            return [name for name in names if name in chosen]
        return [] if choice == "none" else names
