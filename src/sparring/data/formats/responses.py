"""OpenAI's Responses API, in which each call and each result is an item of its own."""

from collections.abc import Iterator

from sparring.data.formats.common import Json, calling, result


def recognises(item: Json) -> bool:
    """Whether it is an item without a role. One with a role reads as a chat message."""
    return "type" in item and "role" not in item


def messages(item: Json) -> Iterator[Json]:
    """The item as a message, unless it is reasoning."""
    if item["type"] == "function_call":
        call = calling(item["call_id"], item["name"], item["arguments"])
        yield {"role": "assistant", "tool_calls": [call]}
    elif item["type"] == "function_call_output":
        yield result(item["call_id"], item["output"])
    elif item["type"] != "reasoning":
        raise ValueError(f"an item is a '{item['type']}', and only function calls are supported")
