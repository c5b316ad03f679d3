"""Picks the readers for a row: one for its envelope, and one for each of its messages."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from sparring.data.formats import (
    anthropic,
    hermes,
    langfuse,
    litellm,
    otel,
    responses,
    sharegpt,
    xlam,
)
from sparring.data.formats.common import Exchange, Json, parsed, result_text
from sparring.errors import InputError, describe

_ENVELOPES = (otel, litellm, langfuse, xlam)
_HISTORY = ("messages", "conversations", "conversation", "input")
_UNFINISHED = ("length", "max_tokens", "content_filter", "error", "incomplete", "failed")
_FORMATS = "OpenAI, Anthropic, ShareGPT, Hermes, xLAM, Langfuse, LiteLLM and OpenTelemetry"


def is_log(row: Json) -> bool:
    """Whether a row is a conversation in a known format, rather than a task."""
    if "messages" in row or "request" in row:
        return True
    if "prompt" in row or "turns" in row or "instruction" in row:
        return False
    has_items = any(isinstance(parsed(row.get(key)), list | dict) for key in _HISTORY)
    is_exchange = "input" in row and isinstance(parsed(_response_in(row)), list | dict)
    is_batched = isinstance(row.get("body"), dict)
    return has_items or is_exchange or is_batched or any(e.recognises(row) for e in _ENVELOPES)


class LogReader:
    """Reads a file's rows in order, since a request may only name the response that it follows."""

    def __init__(self, remembered: int = sys.maxsize) -> None:
        self._remembered = remembered
        self._histories: dict[str, list[Json]] = {}

    def chats(self, row: Json, place: str) -> list[Json]:
        """The row's conversations as `messages` and `tools`. One that failed is left out."""
        row = {key: value for key, value in row.items() if value is not None}
        if not is_log(row):
            raise InputError(
                f"{place}: it has no 'messages', nor a 'prompt' with 'calls'. "
                f"Logs are read from {_FORMATS}."
            )
        try:
            return [chat for one in _exchanges(row) if (chat := self._chat(one))]
        except ValueError as error:
            raise InputError(f"{place}: {error}. Correct or remove it.") from None
        except (LookupError, TypeError, AttributeError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else describe(error)
            raise InputError(
                f"{place}: it is not as its format has it ({cause:.100}). Correct or remove it."
            ) from None

    def _chat(self, exchange: Exchange) -> Json | None:
        request, response = parsed(exchange.request), parsed(exchange.response)
        if not isinstance(request, dict) or "role" in request:
            request = {"input": request}
        if (replies := _replies(response)) is None:
            return None
        outer = response if isinstance(response, dict) else {}
        key = next((key for key in _HISTORY if request.get(key) is not None), "messages")
        items = parsed(request[key])
        if isinstance(items, str) and key != "input":
            raise ValueError(f"'{key}' is not a list of messages")
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        previous = request.get("previous_response_id") or outer.get("previous_response_id")
        if previous and previous not in self._histories:
            raise ValueError(f"it continues the response '{previous}', which no earlier row has")
        before = self._histories.get(previous or "", [])
        history = _messages([*(items if isinstance(items, list) else [items]), *replies], before)
        if "output" in outer and isinstance(outer.get("id"), str):
            self._histories[outer["id"]] = history
            if len(self._histories) > self._remembered:
                del self._histories[next(iter(self._histories))]
        system = request.get("system") or request.get("instructions") or exchange.system
        opening = [{"role": "system", "content": system}] if system else []
        if history[:1] == opening:  # some gateways log it in both places
            opening = []
        listed = request.get("tools") or request.get("functions") or exchange.tools
        return _with_tools([*opening, *history], listed or outer.get("tools"))


def _exchanges(row: Json) -> Iterable[Exchange]:
    if envelope := next((one for one in _ENVELOPES if one.recognises(row)), None):
        found: Iterable[Exchange] = envelope.exchanges(row)
        return found
    request = row.get("request", row if any(key in row for key in _HISTORY) else row.get("body"))
    return [Exchange(request, _response_in(row))]


def _response_in(row: Json) -> Any:
    response = row.get("response", row.get("output"))
    # Beside a whole conversation, a plain text under these names is a data set's own column.
    return None if isinstance(parsed(response), str) and "messages" in row else response


def _replies(response: Any) -> list[Any] | None:
    """What the model wrote, or None if it failed or was cut off."""
    if isinstance(response, str):
        return [{"role": "assistant", "content": response}]
    if not isinstance(response, dict):
        return response if isinstance(response, list) else []
    ends = (response.get(key) for key in ("finish_reason", "stop_reason", "status"))
    if response.get("error") or any(end in _UNFINISHED for end in ends):
        return None
    if "choices" in response:
        return _replies(response["choices"][0]) if response["choices"] else None
    for key in ("message", "body", "output"):
        if key in response and "call_id" not in response:
            return _replies(parsed(response[key]))
    if {"content", "tool_calls", "function_call", "parts"} & response.keys():
        return [response | {"role": response.get("role") or "assistant"}]
    return [response] if "type" in response else []


def _messages(items: Iterable[Any], before: list[Json]) -> list[Json]:
    messages = list(before)
    for item in items:
        if not isinstance(item, dict):
            raise ValueError(f"{item!r:.40} is not a message")
        given = {key: value for key, value in item.items() if value is not None}
        for message in list(_in_chat_form(given, messages)):
            messages += hermes.messages(_tidied(message))
    return messages


def _in_chat_form(item: Json, earlier: list[Json]) -> Iterator[Json]:
    if "parts" in item:
        return otel.messages(item)
    if sharegpt.recognises(item):
        return sharegpt.messages(item, earlier)
    if responses.recognises(item):
        return responses.messages(item)
    return anthropic.messages(item) if anthropic.recognises(item) else iter([item])


def _tidied(message: Json) -> Json:
    role, content = str(message.get("role")).strip().lower(), message.get("content")
    if role in ("tool", "function") or _is_text(content):
        content = result_text(content)
    calls = parsed(message.get("tool_calls") or None)
    listed = [calls] if isinstance(calls, dict) else calls
    return message | {"role": role, "content": content, "tool_calls": listed}


def _is_text(content: Any) -> bool:
    parts = content if isinstance(content, list) else []
    return bool(parts) and all(isinstance(p, dict) and p.get("type") == "text" for p in parts)


def _with_tools(messages: list[Json], listed: Any) -> Json:
    tools = parsed(listed) or []
    if not isinstance(tools, list):
        raise ValueError("'tools' is not a list of tools")
    first = messages[0] if messages else {}
    if first.get("role") == "system" and isinstance(first["content"], str):
        words, inside = hermes.take_tools(first["content"])
        messages = [*([first | {"content": words}] if words or not inside else []), *messages[1:]]
        tools = tools or inside
    return {"messages": messages, "tools": list(filter(_is_function, map(parsed, tools)))}


def _is_function(tool: Any) -> bool:
    """False for a tool that the provider runs itself, such as a web search."""
    return not isinstance(tool, dict) or tool.get("type") in (None, "function", "custom")
