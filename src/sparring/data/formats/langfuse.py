"""Langfuse's observations, alone, in a trace or in a page of its API."""

from collections.abc import Iterator
from typing import Any

from sparring.data.formats.common import Exchange, Json, parsed


def recognises(row: Json) -> bool:
    """Whether it is Langfuse's, whose API writes `traceId` and whose exports write `trace_id`."""
    is_page = isinstance(row.get("data"), list) and "meta" in row
    is_observation = "type" in row and bool({"traceid", "trace_id", "input"} & row.keys())
    return is_page or is_observation or "observations" in row


def exchanges(row: Json) -> Iterator[Exchange]:
    """Yield each generation that succeeded."""
    if "type" not in row:
        for inner in parsed(row.get("observations", row.get("data"))):
            if not isinstance(inner, dict):
                raise ValueError("this trace only names its observations, so export those")
            yield from exchanges(inner)
    elif row["type"].upper() == "GENERATION" and row.get("level") != "ERROR":
        request, tools = parsed(row["input"]), None
        if isinstance(request, list):
            tools = [item["content"] for item in request if _lists_a_tool(item)]
            request = [item for item in request if not _lists_a_tool(item)]
        yield Exchange(request, row.get("output"), tools)


def _lists_a_tool(item: Any) -> bool:
    """Whether it is a tool's schema, which the LangChain handler appends to the messages."""
    is_unasked = item.get("role") == "tool" and not item.get("tool_call_id")
    content = item.get("content")
    keys = {"function", "parameters", "input_schema"}
    return is_unasked and isinstance(content, dict) and not keys.isdisjoint(content)
