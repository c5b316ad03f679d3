"""Takes the values of named fields out of what is stored, wherever else they turn up."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from sparring.jsontext import json_or_text

MARK = "[redacted]"
# What makes a stored record readable again, and holds nothing that anybody said.
_STRUCTURE = {"role", "type", "stop", "origin", "fault", "name", "tools", "id", "tool_call_id"}
_DATA = {"state", "arguments", "expect", "criteria"}
_QUOTED = r"""\s*[:=]\s*(?:"((?:\\.|[^"\\])*)"?|'([^']*)'?|(-?\d[\w.-]*))"""


def redact(record: Any, fields: Collection[str]) -> Any:
    """Copy a JSON record, blanking the values of `fields` in states, arguments and text."""
    names = {field.casefold() for field in fields}
    if not names:
        return record
    named = re.compile(rf"""(?<!\w)(?:{"|".join(map(re.escape, names))})["']?{_QUOTED}""", re.I)
    values = {value for value in _values(record, names, named, False, False) if value.strip()}
    escaped = {json.dumps(v, ensure_ascii=a)[1:-1] for v in values for a in (False, True)}
    if not values:
        return record
    spellings = map(re.escape, sorted(values | escaped, key=len, reverse=True))
    # After an escaped newline in JSON text, a value follows a letter.
    pattern = re.compile(rf"(?:(?<!\w)|(?<=\\[nt]))(?:{'|'.join(spellings)})(?!\w)", re.I)
    return _blanked(record, pattern, False)


def _values(
    part: Any, names: set[str], named: re.Pattern[str], in_data: bool, wanted: bool
) -> Iterator[str]:
    if isinstance(part, dict):
        for key, item in part.items():
            here = wanted or (in_data and key.casefold() in names)
            yield from _values(item, names, named, in_data or key in _DATA, here)
    elif isinstance(part, list):
        for item in part:
            yield from _values(item, names, named, in_data, wanted)
    elif wanted and not isinstance(part, bool | None):
        yield str(part)
    elif isinstance(part, str):
        if isinstance(parsed := json_or_text(part), dict | list):
            yield from _values(parsed, names, named, True, False)
        else:
            yield from ("".join(groups) for groups in named.findall(part))


def _blanked(part: Any, pattern: re.Pattern[str], in_data: bool) -> Any:
    if isinstance(part, list):
        return [_blanked(item, pattern, in_data) for item in part]
    if isinstance(part, dict) and in_data:
        return {pattern.sub(MARK, key): _blanked(item, pattern, True) for key, item in part.items()}
    if isinstance(part, dict):
        return {
            key: item if key in _STRUCTURE else _blanked(item, pattern, key in _DATA)
            for key, item in part.items()
        }
    if isinstance(part, str) and in_data and isinstance(parsed := json_or_text(part), dict):
        return json.dumps(_blanked(parsed, pattern, True))  # a call's arguments must stay JSON
    if isinstance(part, str):
        return pattern.sub(MARK, part)
    is_number = type(part) in (int, float)
    return MARK if in_data and is_number and pattern.fullmatch(str(part)) else part
