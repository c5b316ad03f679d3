"""LiteLLM's standard logging payloads, and the rows of its spend logs."""

from collections.abc import Iterator

from sparring.data.formats.common import Exchange, Json, parsed

_REDACTED = "redacted-by-litellm"
_CHAT_CALLS = ("completion", "responses", "messages")


def recognises(row: Json) -> bool:
    return "response" in row and not {"call_type", "model_parameters"}.isdisjoint(row)


def exchanges(row: Json) -> Iterator[Exchange]:
    """Yield the row's request, if it was a chat that succeeded."""
    kind = row.get("call_type") or "completion"
    if row.get("status") == "failure" or not kind.endswith(_CHAT_CALLS) or "text_" in kind:
        return
    request = parsed(row.get("proxy_server_request")) or parsed(row.get("messages"))
    if not request or _REDACTED in str(request):
        raise ValueError("LiteLLM kept the messages out of this row, so let it log them")
    parameters = parsed(row.get("model_parameters", {}))
    system = parameters.get("system") or parameters.get("instructions")
    tools = parameters.get("tools") or parameters.get("functions")
    yield Exchange(request, row["response"], tools, system)
