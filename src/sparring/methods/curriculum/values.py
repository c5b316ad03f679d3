"""Finds values in JSON and in prose, and replaces them."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from sparring.jsontext import json_or_text

Value = str | int | float
Place = tuple[str | int, ...]  # keys and indices, from the top down
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?")
_WORD = re.compile(r"[\w@-]+(?:\.[\w@-]+)*")
_MOST_WORDS = 64  # of a text in a result, in which values are looked for
WORD, KEY = "#word", "#key"  # in a place, before the index of a text's word or a dict's key


def leaves(data: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Yield each scalar in JSON data, with its place."""
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(item, (*place, key))
    else:
        yield place, data


def keys_in(data: Any) -> Iterator[str]:
    """Yield the keys of every dict in JSON data."""
    if isinstance(data, dict):
        yield from data
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from keys_in(item)


def with_leaf(data: Any, place: Place, value: Any) -> Any:
    """A copy of `data` with another value at `place`."""
    if not place:
        return value
    copy = data.copy()
    copy[place[0]] = with_leaf(data[place[0]], place[1:], value)
    return copy


def is_value(leaf: object) -> bool:
    """Whether a leaf is a number or a non-blank string. Nobody spells out the others."""
    return type(leaf) in (int, float) or (isinstance(leaf, str) and bool(leaf.strip()))


@lru_cache(maxsize=1024)
def offered_by(result: str) -> dict[Place, Value]:
    """What a later call could take from a result: its leaves, then its keys and their words."""
    data = json_or_text(result)
    whole = {place: leaf for place, leaf in leaves(data) if is_value(leaf)}
    parts: dict[Place, Value] = {(KEY, n): key for n, key in enumerate(keys_in(data))}
    for place, leaf in whole.items():
        words = _WORD.findall(leaf) if isinstance(leaf, str) else []
        if len(words) <= _MOST_WORDS:
            parts |= {(*place, WORD, n): word for n, word in enumerate(words)}
    return whole | parts


def spell(value: Value) -> str:
    """One text for 15, 15.0 and "15"."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def in_words(name: str) -> str:
    """A parameter's name as a person would say it."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()


def is_identifier(parameter: str) -> bool:
    """Whether its name says that it takes an id or a code, and no quantity."""
    return bool(re.search(r"(^|_)(ids?|number|code|token|password|pin|key)$|[a-z]Ids?$", parameter))


def like(text: Value, model: Value) -> Value:
    """Convert `text` to the type of `model`, if possible."""
    if isinstance(model, str):
        return spell(text)
    if not _NUMBER.fullmatch(spell(text)):
        return text
    return float(text) if isinstance(model, float) or "." in spell(text) else int(spell(text))


def mentions(text: str, value: Value) -> list[re.Match[str]]:
    """Where the text names the value, in any letter case or way of writing a number."""
    return list(re.finditer(_pattern(spell(value)), text, re.IGNORECASE))


class Renaming:
    """Replaces several values at once, so that no replacement is replaced again."""

    def __init__(self, new: Mapping[str, str]) -> None:
        self._new = new
        self._old = sorted(new, key=len, reverse=True)
        self._pattern = re.compile("|".join(f"({_pattern(old)})" for old in self._old) or "(?!)")

    def __call__(self, data: Any) -> Any:
        """A copy of JSON data, with the new values in its keys, texts and numbers."""
        if isinstance(data, dict):
            return {self(key): self(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self(item) for item in data]
        if isinstance(data, str):
            return self._pattern.sub(self._replacement, data)
        renamed = is_value(data) and spell(data) in self._new
        return like(self._new[spell(data)], data) if renamed else data

    def _replacement(self, match: re.Match[str]) -> str:
        old = self._old[(match.lastindex or 1) - 1]
        new = self._new[old]
        if _NUMBER.fullmatch(new) and (decimals := re.fullmatch(r"[\d,]+\.(\d+)", match[0])):
            shown = f"{float(new):.{len(decimals[1])}f}"  # so that $2.50 becomes $1.30
            return shown if math.isclose(float(shown), float(new)) else new
        grouped = "," in match[0] and old.isdigit() and new.isdigit()
        return f"{int(new):,}" if grouped else new


def _pattern(text: str) -> str:
    if not _NUMBER.fullmatch(text):
        return rf"(?<!\w){re.escape(text)}(?!\w)"
    whole, _, decimals = text.partition(".")
    digits = f"(?:{whole}|{int(whole):,})"
    digits += rf"\.{decimals}0*" if decimals else r"(?:\.0+)?"
    # Not a part of a longer number, a date or a time; but the 3478 of card_3478.
    joined = "[.,]" if len(whole) >= 4 else "[.,:/-]"
    return rf"(?<![^\W_])(?<!\d{joined}){digits}(?![^\W_]|{joined}\d)"


def closed(request: str) -> str:
    """A request to which another sentence can be added."""
    return request + ("." if request[-1].isalnum() else "")
