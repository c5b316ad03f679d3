"""Anthropic's Messages API, whose calls and results are blocks of a message's content."""

from collections.abc import Iterator

from sparring.data.formats.common import Json, calling, result

_THOUGHTS = ("thinking", "redacted_thinking")
_BLOCKS = ("tool_use", "tool_result", *_THOUGHTS)


def recognises(message: Json) -> bool:
    """Whether it has Anthropic's own blocks. Plain text reads as OpenAI's."""
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    return any(isinstance(block, dict) and block.get("type") in _BLOCKS for block in blocks)


def messages(message: Json) -> Iterator[Json]:
    """Yield its tool results, and then its text and calls."""
    said, calls = [], []
    for block in message["content"]:
        if block["type"] == "tool_result":
            entry = result(block["tool_use_id"], block.get("content"))
            is_unmarked = block.get("is_error") and "error" not in entry["content"].lower()
            yield entry | ({"content": f"Error: {entry['content']}"} if is_unmarked else {})
        elif block["type"] == "tool_use":
            calls.append(calling(block["id"], block["name"], block["input"]))
        elif block["type"] not in _THOUGHTS:
            said.append(block)
    if said or calls:
        yield message | {"content": said, "tool_calls": calls}
