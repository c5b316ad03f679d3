"""Strict, bounded JSON, for text that comes from users and models."""

import json
import math
from collections.abc import Iterator
from typing import Any

MAX_NESTING = 32


def parse_json(text: str) -> Any:
    """Parse `text`, raising ValueError for repeated keys and for what `require_plain` refuses."""
    value, end = parse_json_at(text, len(text) - len(text.lstrip(" \t\r\n")))
    if text[end:].strip(" \t\r\n"):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def parse_json_at(text: str, start: int) -> tuple[Any, int]:
    """The value that begins at `start`, and where it ends."""
    try:
        value, end = json.JSONDecoder(object_pairs_hook=_without_repeats).raw_decode(text, start)
    except RecursionError:
        raise ValueError(f"values nest deeper than {MAX_NESTING} levels") from None
    require_plain(value)
    return value, end


def json_or_text(text: str) -> Any:
    """The text as data where it is JSON, and otherwise as it is."""
    try:
        return parse_json(text)
    except ValueError:
        return text


def leaves(value: object, *path: str) -> Iterator[tuple[tuple[str, ...], object]]:
    """Each value that is neither a list nor a table, with the keys that lead to it."""
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(item, *path, str(key))


def require_plain(value: object, depth: int = 0) -> None:
    """Raise ValueError unless `value` can be stored as standard UTF-8 JSON of modest depth."""
    if depth > MAX_NESTING:
        raise ValueError(f"values nest deeper than {MAX_NESTING} levels")
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise ValueError("keys must be strings")
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            require_plain(item, depth + 1)
    elif isinstance(value, str):
        value.encode()  # a lone surrogate raises UnicodeEncodeError, which is a ValueError
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("numbers must be finite")
    elif not isinstance(value, int | float | None):
        raise ValueError(f"a {type(value).__name__} is not a JSON value")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if key in merged:
            raise ValueError(f"the key '{key}' appears twice")
        merged[key] = value
    return merged
