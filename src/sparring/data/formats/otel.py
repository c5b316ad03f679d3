"""OpenTelemetry's GenAI spans and events, in OTLP's JSON or one to a row."""

from collections.abc import Iterator
from typing import Any

from sparring.data.formats.common import Exchange, Json, calling, parsed, result

_OTLP = {"resourcespans": ("scopeSpans", "spans"), "resourcelogs": ("scopeLogs", "logRecords")}
# An agent's own span sums a run up, without the calls that it made.
_INFERENCE = ("chat", "generate_content", "text_completion")
_FAILED = (2, "ERROR", "STATUS_CODE_ERROR")


def recognises(row: Json) -> bool:
    """Whether it is a span, or a batch of them."""
    return not {"attributes", *_OTLP}.isdisjoint(row) and "messages" not in row


def exchanges(row: Json) -> Iterator[Exchange]:
    """Yield each model call that succeeded and whose messages were captured."""
    batched = [
        span
        for key, (scopes, spans) in _OTLP.items()
        for resource in row.get(key, [])
        for scope in resource.get(scopes, [])
        for span in scope.get(spans, [])
    ]
    for span in batched or [row]:
        given = parsed(span.get("attributes")) or {}
        facts = _pairs(given) if isinstance(given, list) else given
        status = span["status"] if isinstance(span.get("status"), dict) else {}
        failed = "error.type" in facts or status.get("code", status.get("status_code")) in _FAILED
        is_inference = facts.get("gen_ai.operation.name", "chat") in _INFERENCE
        if is_inference and not failed and "gen_ai.input.messages" in facts:
            choices = parsed(facts.get("gen_ai.output.messages")) or [None]
            system = parsed(facts.get("gen_ai.system_instructions"))
            yield Exchange(
                facts["gen_ai.input.messages"],
                choices[0],
                facts.get("gen_ai.tool.definitions"),
                list(map(_as_block, system)) if isinstance(system, list) else system,
            )


def messages(message: Json) -> Iterator[Json]:
    """Yield the tool results among a message's `parts`, and then its text and calls."""
    said, calls = [], []
    for part in message["parts"]:
        if part["type"] == "tool_call_response":
            yield result(part.get("id"), part.get("response", part.get("result")))
        elif part["type"] == "tool_call":
            calls.append(calling(part.get("id"), part["name"], part.get("arguments")))
        elif part["type"] != "reasoning":
            said.append(_as_block(part))
    if said or calls:
        yield {"role": message["role"], "content": said, "tool_calls": calls}


def _as_block(part: Json) -> Json:
    return {"type": "text", "text": part["content"]} if part["type"] == "text" else part


def _pairs(listed: list[Json]) -> Json:
    return {pair["key"]: _value(pair.get("value", {})) for pair in listed}


def _value(typed: Json) -> Any:
    if "arrayValue" in typed:
        return list(map(_value, typed["arrayValue"].get("values", [])))
    if "kvlistValue" in typed:
        return _pairs(typed["kvlistValue"].get("values", []))
    return int(typed["intValue"]) if "intValue" in typed else next(iter(typed.values()), None)
