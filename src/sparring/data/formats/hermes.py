"""Hermes' tags within a message's text: `<tools>`, `<tool_call>` and `<tool_response>`."""

import re
from collections.abc import Iterator
from typing import Any

from sparring.chat.calls import MalformedCall, before_calls, read_calls
from sparring.chat.native import HermesFormat
from sparring.data.formats.common import Json, calling, parsed, result

_LISTING = re.compile(r"<tools>\s*([\[{](?:(?!<tools>).)*?)</tools>", re.DOTALL)
_EXAMPLE = re.compile(r"<tool_call>(?:(?!<tool_call>).)*?</tool_call>", re.DOTALL)
_SENTENCES = re.compile(r"(?<=\.) (?=[A-Z])|\n")
_RESULT_KEYS = {"name", "content", "tool_call_id"}


def messages(message: Json) -> Iterator[Json]:
    """Convert a message's tags to calls and results. A user's mention of one is left alone."""
    role, text = message.get("role"), message.get("content")
    if not isinstance(text, str):
        yield message
    elif role == "assistant" and "<tool_call>" in text:
        yield _with_calls(message, text)
    elif role in ("user", "tool") and text.lstrip().startswith("<tool_response>"):
        for part in text.split("<tool_response>")[1:]:
            body, is_closed, after = part.partition("</tool_response>")
            yield _result(body.strip(), message.get("tool_call_id"))
            if is_closed and after.strip():
                yield {"role": "user", "content": after.strip()}
    else:
        yield message


def take_tools(system: str) -> tuple[str, list[Any]]:
    """Split a system prompt into its own text and the tools that it lists."""
    if not (listing := _LISTING.search(system)):
        return system, []
    tools = parsed(listing[1])
    if not isinstance(tools, list):
        lines = filter(str.strip, listing[1].split("\n"))
        tools = [tools] if isinstance(tools, dict) else list(map(parsed, lines))
    if not all(isinstance(tool, dict) for tool in tools):
        raise ValueError("what stands between <tools> and </tools> is not valid JSON")
    rest = _EXAMPLE.sub("<tool_call>", system.replace(listing[0], "\n"))
    kept = [part for part in _SENTENCES.split(rest) if part.strip() and "<tool" not in part]
    return "\n".join(kept).strip(), tools


def _with_calls(message: Json, text: str) -> Json:
    try:
        calls = read_calls(HermesFormat(), text)
    except MalformedCall:
        raise ValueError("a <tool_call> holds no JSON call, or is not closed") from None
    if not calls:
        return message
    said = [before_calls(HermesFormat(), text), text.rpartition("</tool_call>")[2]]
    entries = message.get("tool_calls") or [calling(None, c.name, c.arguments) for c in calls]
    return message | {"content": "\n".join(map(str.strip, said)).strip(), "tool_calls": entries}


def _result(body: str, call_id: str | None) -> Json:
    given = parsed(body)
    if isinstance(given, dict) and {"name", "content"} <= given.keys() <= _RESULT_KEYS:
        return result(given.get("tool_call_id", call_id), given["content"], given["name"])
    return result(call_id, body)
