"""The reply to one request, as both APIs send it."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from sparring.chat.calls import CallFormat, before_calls
from sparring.chat.grammar import Compiled
from sparring.chat.openai_format import call_entry
from sparring.chat.template import ChatTemplate
from sparring.openai_api.protocol import ChatRequest
from sparring.types import Call

Json = dict[str, Any]


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def grammar_of(request: ChatRequest, template: ChatTemplate) -> Compiled | None:
    """What holds a reply to the request's tools and format."""
    schema = request.response_format.wanted
    if not (template.constrains or request.must_call or schema is not None):
        return None
    return template.grammars.calls(
        [entry.tool for entry in request.tools if entry.name in request.allowed],
        required=request.must_call,
        parallel=request.parallel_tool_calls,
        or_else=schema,
    )


class Reply(ABC):
    """Its attributes are final once `write` ends."""

    def __init__(self, request: ChatRequest) -> None:
        self.request = request
        self.content = ""
        self.calls: dict[str, Call] = {}  # by id
        self.cut = False
        self.cut_a_call = False  # which is left out, so that no client runs half of it
        self.prompt_tokens = self.completion_tokens = 0

    @abstractmethod
    def write(self) -> AsyncGenerator[str]:
        """Yield the content in pieces."""

    @property
    def finish_reason(self) -> str:
        return "length" if self.cut else "tool_calls" if self.calls else "stop"

    @property
    def message(self) -> Json:
        if not self.calls:
            return {"role": "assistant", "content": self.content}
        entries = [call_entry(call, call_id) for call_id, call in self.calls.items()]
        return {"role": "assistant", "content": self.content or None, "tool_calls": entries}

    def settle(self, call_format: CallFormat, text: str, calls: Sequence[Call]) -> None:
        """Keep the allowed calls, and the words before them. Any other reply stays text."""
        request = self.request
        barred = {tool.name for tool in request.tools} - set(request.allowed)
        calls = [call for call in calls if request.allowed and call.name not in barred]
        kept = calls if request.parallel_tool_calls else calls[:1]
        self.calls = {new_id("call_"): call for call in kept}
        said = before_calls(call_format, text) if request.allowed else text
        if request.must_call and self.cut:
            said = ""  # it may be cut before it could be told for a call
        self.cut_a_call = self.cut and said != text
        self.content = said.rstrip() if self.calls or self.cut_a_call else text
