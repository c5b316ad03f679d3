"""What the readers share."""

import json
from typing import Any, NamedTuple

from sparring.jsontext import json_or_text

Json = dict[str, Any]
_TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA_PARTS = ("image", "image_url", "input_image", "document")


class Exchange(NamedTuple):
    """A request to a model and its response, each in any API's form."""

    request: Any
    response: Any = None
    tools: Any = None  # where the request itself has none
    system: Any = None


def parsed(value: Any) -> Any:
    """Parse a list or an object that was stored as JSON text. Other values are unchanged."""
    is_json = isinstance(value, str) and value.lstrip()[:1] in ("[", "{")
    return json_or_text(value) if is_json else value


def calling(call_id: str | None, name: str, arguments: Any) -> Json:
    """An entry of `tool_calls`."""
    return {"id": call_id, "function": {"name": name, "arguments": arguments}}


def result(call_id: str | None, content: Any, name: str | None = None) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "name": name, "content": result_text(content)}


def result_text(content: Any) -> str:
    """Convert a tool result of any shape to text."""
    if isinstance(content, str | None):
        return content or ""
    parts = content if isinstance(content, list) else []
    blocks = [part for part in parts if isinstance(part, dict)]
    texts = [one["text"] for one in blocks if one.get("type") in _TEXT_PARTS and "text" in one]
    if texts and len(texts) == len(parts):
        return "\n".join(texts)
    if any(one.get("type") in _MEDIA_PARTS and {"source", "image_url"} & {*one} for one in blocks):
        raise ValueError("a result holds an image or a file, and only text is supported")
    return json.dumps(content, ensure_ascii=False)
