"""Finds where prose says a value, by the longest spelling that is known."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta
from enum import StrEnum
from functools import cache, lru_cache
from typing import NamedTuple

from sparring.growth.spelling import NUMBER_WORDS, date_forms, time_forms

_TOKEN = re.compile(r"\d+|[^\W\d]+|[^\w\s]")
_QUOTES = str.maketrans('"\u2019', "''")
_DAYS = 92  # either side of today, in which dates are recognised
Key = tuple[str, ...]


class Kind(StrEnum):
    """What sort of value something is, which decides how it is said and drawn."""

    DATE = "date"
    TIME = "time"
    COUNT = "count"  # a whole number up to 12, which prose also uses for other things
    CODE = "code"  # has three digits or more
    TEXT = "text"


class Spelling(NamedTuple):
    """A value as JSON holds it, and the name of the form that it is said in."""

    kind: Kind
    value: str
    form: str = ""


class Mention(NamedTuple):
    """A spelling at a place in a text."""

    start: int
    end: int
    spelling: Spelling


def kind_of(value: object) -> Kind | None:
    """None for what is never redrawn: switches, fractions, and long or empty text."""
    text = str(value)
    if type(value) not in (str, int) or not 0 < len(text) <= 80:
        return None
    if re.search(r"\d{4}-\d\d-\d\d|\d+/\d+/\d+", text):  # a timestamp has no digit to spare
        return Kind.DATE if str(date_in(text)) == text else None
    if re.fullmatch(r"([01]\d|2[0-3]):[0-5]\d", text):
        return Kind.TIME
    if re.fullmatch(r"[0-9]+", text) and int(text) < len(NUMBER_WORDS):
        return Kind.COUNT
    return Kind.CODE if re.search(r"[0-9]{3}", text) or type(value) is int else Kind.TEXT


def date_in(text: str) -> date | None:
    """The first ISO date in a text."""
    with suppress(ValueError):
        return (
            date.fromisoformat(found[0])
            if (found := re.search(r"(?:19|20)\d\d-\d\d-\d\d", text))
            else None
        )
    return None


def key_of(text: str) -> Key:
    """What is the same for texts that differ only in letter case, spacing and quotes."""
    return tuple(_TOKEN.findall(text.translate(_QUOTES).lower()))


def find(text: str, *tables: Mapping[Key, Spelling], longest: int = 14) -> list[Mention]:
    """The mentions in a text, which never overlap. Earlier tables win among equally long ones."""
    tokens = list(_TOKEN.finditer(text.translate(_QUOTES)))
    words, found, place = [token[0].lower() for token in tokens], [], 0
    while place < len(words):
        size = 1
        for end in range(min(len(words), place + longest), place, -1):
            key, span = tuple(words[place:end]), (tokens[place].start(), tokens[end - 1].end())
            spelling = next((table[key] for table in tables if key in table), None)
            if spelling and _stands_alone(text, *span):
                found.append(Mention(*span, spelling))
                size = end - place
                break
        place += size
    return found


@cache
def usual_spellings() -> dict[Key, Spelling]:
    """Every time of day, and every count."""
    table: dict[Key, Spelling] = {}
    for minutes in range(24 * 60):
        value = time_forms(minutes)["24 hours"]
        for part in ("morning",) if minutes < 720 else ("afternoon", "evening", "night"):
            for form, text in time_forms(minutes, part).items():
                for said in {text, text.replace("at night", "in the night")}:
                    table.setdefault(key_of(said), Spelling(Kind.TIME, value, form))
    for number, word in enumerate(NUMBER_WORDS):
        table[(str(number),)] = Spelling(Kind.COUNT, str(number), "digits")
        table[(word,)] = Spelling(Kind.COUNT, str(number), "word")
    return table


@lru_cache(maxsize=64)
def date_spellings(around: date, *, is_today: bool) -> dict[Key, Spelling]:
    """The dates near one. Only from today can they be "tomorrow" or "next Monday"."""
    table: dict[Key, Spelling] = {}
    for day in (around + timedelta(days) for days in range(-_DAYS, _DAYS)):
        for form, text in date_forms(day, around if is_today else None).items():
            ways = {text, f"the {text}" if form == "nth month" else text}
            ways |= {text.removeprefix("the ")} if form != "nth" else set()
            ways |= {"later today"} if form == "today" else set()
            table |= {key_of(way): Spelling(Kind.DATE, day.isoformat(), form) for way in ways}
    return table


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Not part of a word, a price, a time, a decimal or a telephone number."""
    before, after = text[max(0, start - 2) : start], text[end : end + 2]
    is_price = before.endswith(("$", "#", "# ")) and end - start < 3
    return not (
        is_price or re.search(r"\w$|\d[-:.,/]$", before) or re.match(r"\w|[-:.,/]\d", after)
    )
