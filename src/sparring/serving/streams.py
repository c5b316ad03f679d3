"""Puts a streamed reply together again, as the body that the same request gets unstreamed."""

import re
from collections.abc import Sequence
from typing import Any

from sparring.jsontext import parse_json
from sparring.openai_api.reply import Json

_DATA = re.compile(r"^data: ?(\{.*)$", re.MULTILINE)


def joined(stream: str) -> Json:
    """For chat completions, Responses and Anthropic's Messages. One that broke off is an error."""
    events: list[Json] = list(map(parse_json, _DATA.findall(stream)))
    kinds = {event.get("type"): event for event in events}
    if "response.completed" in kinds:
        return dict(kinds["response.completed"]["response"])
    if "message_stop" in kinds:
        return {**_message(events), **kinds["message_delta"]["delta"]}
    choices = [c for event in events for c in event.get("choices") or [] if not c.get("index")]
    reasons = [choice["finish_reason"] for choice in choices if choice.get("finish_reason")]
    message = _chat_message([choice.get("delta") or {} for choice in choices])
    return {"message": message, "finish_reason": reasons[-1] if reasons else "error"}


def _chat_message(deltas: Sequence[Json]) -> Json:
    calls: list[Json] = []
    at: dict[Any, Json] = {}
    for part in (part for delta in deltas for part in delta.get("tool_calls") or []):
        # Some servers give every call the same index, or none.
        known = at.get(index := part.get("index"))
        if known is None or (part.get("id") or known["id"]) != known["id"]:
            known = at[index] = {"id": part.get("id"), "type": "function", "function": {}}
            calls.append(known)
        own, new = known["function"], part.get("function") or {}
        own["name"] = own.get("name") or new.get("name")
        own["arguments"] = own.get("arguments", "") + (new.get("arguments") or "")
    text = "".join(delta.get("content") or delta.get("refusal") or "" for delta in deltas)
    return {"role": "assistant", "content": text, "tool_calls": calls}


def _message(events: Sequence[Json]) -> Json:
    blocks = {e["index"]: e["content_block"] for e in events if "content_block" in e}
    for index, block in blocks.items():
        deltas = [e["delta"] for e in events if e.get("index") == index and "delta" in e]
        if block["type"] == "text":
            block["text"] += "".join(delta.get("text", "") for delta in deltas)
        elif written := "".join(delta.get("partial_json", "") for delta in deltas):
            block["input"] = parse_json(written)
    return {"role": "assistant", "content": list(blocks.values())}
