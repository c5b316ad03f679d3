"""The JSON call formats that models learn from their own chat templates."""

import json
import re
from collections.abc import Sequence

from sparring.chat.calls import MalformedCall
from sparring.jsontext import json_or_text, parse_json_at
from sparring.types import Call


class HermesFormat:
    """Hermes and Qwen: each call is a JSON object between `<tool_call>` tags."""

    name = "hermes"
    start = re.compile("<tool_call>")
    first_characters = "<"

    def write(self, calls: Sequence[Call]) -> str:
        return "\n".join(
            f"<tool_call>\n{_write(call, 'arguments')}\n</tool_call>" for call in calls
        )

    def parse(self, reply: str) -> list[Call]:
        calls = []
        if "</tool_call>" in reply.partition("<tool_call>")[0]:
            raise MalformedCall("open each call with <tool_call>.")
        while "<tool_call>" in reply:
            call, reply = _take_call(reply.partition("<tool_call>")[2], "arguments")
            calls.append(call)
            if not reply.startswith("</tool_call>"):
                raise MalformedCall("close each call with </tool_call>.")
        return calls


class HermesCompactFormat(HermesFormat):
    """The same calls, which most servers read, after tools that are listed as short signatures."""

    name = "hermes-compact"


class LlamaFormat:
    """Llama 3: bare JSON objects, with semicolons between several."""

    name = "llama"
    start = re.compile(r'<\|python_tag\|>|(?=\{\s*"(?:name|parameters|type": "function)")')
    first_characters = "<{"

    def write(self, calls: Sequence[Call]) -> str:
        return "; ".join(_write(call, "parameters") for call in calls)

    def parse(self, reply: str) -> list[Call]:
        calls = []
        while start := self.start.search(reply):
            call, reply = _take_call(reply[start.end() :], "parameters")
            calls.append(call)
        return calls


def _write(call: Call, arguments_key: str) -> str:
    return json.dumps({"name": call.name, arguments_key: call.arguments}, ensure_ascii=False)


def _take_call(text: str, arguments_key: str) -> tuple[Call, str]:
    """The call at the start of `text`, and the text after it."""
    text = text.lstrip()
    try:
        body, end = parse_json_at(text, 0)
    except ValueError:
        body, end = None, 0
    if isinstance(body, dict) and isinstance(body.get("name"), str):
        arguments = body.get("arguments", body.get("parameters", {}))
        if isinstance(arguments, str):  # Granite often writes them as OpenAI's API does
            arguments = json_or_text(arguments)
        if isinstance(arguments, dict):
            return Call(name=body["name"], arguments=arguments), text[end:].lstrip()
    raise MalformedCall(f'write a call as valid JSON: {{"name": "tool", "{arguments_key}": {{}}}}.')
