"""JSON copies of Python values, for comparing states and showing results."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Mapping
from enum import Enum
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from sparring.envs import databases
from sparring.jsontext import MAX_NESTING


def snapshot(value: Any, depth: int = 0) -> Any:
    """A JSON copy of `value`. Objects give their public attributes; sets are sorted."""
    if depth > MAX_NESTING:
        raise TypeError(f"it nests deeper than {MAX_NESTING} levels, or contains itself")
    if isinstance(value, Enum):
        return snapshot(value.value, depth + 1)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, Mapping):
        return {as_text(key): snapshot(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return [snapshot(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((snapshot(item, depth + 1) for item in value), key=json.dumps)
    if connection := databases.connection_of(value):
        return snapshot(databases.contents(connection), depth + 1)
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        return snapshot(value.tolist(), depth + 1)
    if attributes := public_attributes(value):
        return snapshot(attributes, depth + 1)
    try:
        return to_jsonable_python(value)  # dates, decimals, paths and the like
    except PydanticSerializationError:
        raise TypeError(f"a {type(value).__name__} has no JSON form") from None


def public_attributes(owner: Any) -> dict[str, Any]:
    names = list(getattr(owner, "__dict__", ()))
    if dataclasses.is_dataclass(owner):
        names += [field.name for field in dataclasses.fields(owner)]
    return {name: getattr(owner, name) for name in names if not name.startswith("_")}


def as_text(value: Any) -> str:
    """Return a string unchanged, and anything else as JSON."""
    plain = snapshot(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
