"""Works out which values of a conversation can be changed, and everywhere that each is said."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from difflib import SequenceMatcher
from functools import lru_cache

from sparring.growth.catalogue import Catalogue, values_in
from sparring.growth.mentions import (
    Kind,
    Mention,
    Spelling,
    date_in,
    date_spellings,
    find,
    key_of,
    kind_of,
    usual_spellings,
)
from sparring.jsontext import json_or_text, leaves
from sparring.types import Call, LogEntry

COUNTED = ("people", "person", "persons", "guest", "guests", "seat", "seats", "ticket", "tickets")
_NO_NOUNS = ("please", "instead", "will", "would", "should", "that", "this", "then", "with", "from")
_LOOSE = {  # what may be a date or a time that was not understood
    Kind.DATE: re.compile(
        r"\b(\w+day|tomorrow|tonight|week|weekend|month|\d+(st|nd|rd|th)|(?-i:May)\s+\d|january|"
        r"february|march|april|june|july|august|september|october|november|december)\b",
        re.IGNORECASE,
    ),
    Kind.TIME: re.compile(
        r"\d:\d\d|\d\s*[ap]\.?m\b|o.clock|\b(noon|midnight|half past|quarter|morning|afternoon|"
        r"evening|tonight|breakfast|lunch|dinner)\b",
        re.IGNORECASE,
    ),
}


@dataclass(eq=False)
class Slot:
    """One value of a conversation. `fields` hold it, and `said` lists (entry, mention) pairs."""

    kind: Kind
    value: str
    fields: set[str] = field(default_factory=set)
    argument: tuple[str, str] | None = None  # the first tool and parameter that is given it
    said: list[tuple[int, Mention]] = field(default_factory=list)
    first: int = sys.maxsize  # the entry where it first appears
    is_free: bool = True  # whether every trace of it is known, so that it can be changed


@dataclass(frozen=True)
class Reading:
    """A log with its slots."""

    log: Sequence[LogEntry]
    today: date | None
    slots: list[Slot]


def read(log: Sequence[LogEntry], system: str, catalogue: Catalogue) -> Reading:
    """A value is free only if a user or a tool brought it in, and all its mentions are known."""
    slots, today = _slots_in(log), date_in(system)
    own = {
        key_of(s.value): Spelling(s.kind, s.value)
        for s in slots
        if s.kind in (Kind.TEXT, Kind.CODE)
    }
    amounts = (slot.value for slot in slots if re.fullmatch(r"[1-9][0-9]{3,}", slot.value))
    own |= {key_of(f"{int(value):,}"): Spelling(Kind.CODE, value) for value in amounts}
    dates = (date_in(slot.value) for slot in slots if slot.kind == Kind.DATE)
    around = today or next(dates, None)
    tables = [own, date_spellings(around, is_today=bool(today)) if around else {}]
    rest = ""  # the prose without its mentions
    for place, entry in enumerate(log):
        if entry.role == "tool" and isinstance(json_or_text(entry.content), dict | list):
            continue
        text, end = entry.content, 0
        for mention in find(text, *tables, usual_spellings(), catalogue.spellings):
            rest, end = f"{rest}{text[end : mention.start]} | ", mention.end
            if slot := _slot_for(mention, text, slots):
                slot.said.append((place, mention))
                slot.first = min(slot.first, place)
        rest += text[end:] + "\n"
    unclear = {kind for kind, pattern in _LOOSE.items() if pattern.search(_without_greetings(rest))}
    left, listed = set(key_of(rest)), {key_of(m.spelling.value) for m in find(system, own)}
    glued = set(re.findall(r"(?<![\w.:])(\d+)[^\W\d]{3,}", rest))  # as in "4bed"
    for slot in slots:
        is_brought = log[slot.first].role != "assistant"
        is_listed = key_of(slot.value) in listed
        words = [w for w in key_of(slot.value) if len(w) > 3] if slot.kind == Kind.TEXT else []
        is_partly_said = len(words) > 1 and words[0] in left
        # As "center" or "moderately" is, which would be left behind.
        is_misspelt = len(words) == 1 and any(_is_close(words[0], one) for one in left)
        is_partly_said |= (bool(slot.argument) and is_misspelt) or slot.value in glued
        slot.is_free &= is_brought and not (is_listed or is_partly_said or slot.kind in unclear)
    for place, entry in enumerate(log):
        for call in entry.calls:
            _hold_sources(call, Reading(log[:place], today, slots), catalogue)
    return Reading(log, today, slots)


def _hold_sources(call: Call, before: Reading, catalogue: Catalogue) -> None:
    """An argument that nobody gave may follow from other values, as a sum or a country does."""
    values = [(path[0], value) for path, value in leaves(call.arguments)]
    texts = {str(value).lower() for _, value in values}
    given = "\n".join(entry.content.lower() for entry in before.log if entry.role != "assistant")
    said = key_of(" ".join(entry.content for entry in before.log if entry.role == "user"))
    known = {slot.value.lower() for slot in before.slots if slot.first < len(before.log)}
    near = [slot for slot in before.slots if slot.value.lower() in texts or not slot.fields]
    for name, value in values:
        text, schema = str(value).lower(), catalogue.schemas.get((call.name, name), {})
        is_usual = value in (schema.get("default"), str(before.today), 1, "", None, False)
        is_given = text in known or text in (said if kind_of(value) == Kind.COUNT else given)
        # Users say such a value themselves, if not always in these words.
        is_spoken = "enum" in schema or (call.name, name) in catalogue.spoken
        has_digits = bool(re.search(r"\d", text))
        for slot in before.slots:
            is_wording = slot.kind == Kind.TEXT
            is_part = is_wording and slot.value.lower() != text and slot.value.lower() in text
            is_source = slot in near and (not is_spoken if is_wording else has_digits)
            slot.is_free &= is_usual or not (is_part or (is_source and not is_given))


@lru_cache(maxsize=4096)
def _is_close(word: str, other: str) -> bool:
    return word[:3] == other[:3] and SequenceMatcher(None, word, other).ratio() >= 0.8


def _without_greetings(text: str) -> str:
    return re.sub(r"(?i)good (morning|afternoon|evening)|\b(holi|birth|every|some)day", "", text)


def _slots_in(log: Sequence[LogEntry]) -> list[Slot]:
    slots: dict[tuple[str, str], Slot] = {}
    for place, entry in enumerate(log):
        for name, value in values_in(entry):
            if kind := kind_of(value):
                # Two beds and two baths are two values.
                key = name if kind == Kind.COUNT else "", str(value).lower()
                slot = slots.setdefault(key, Slot(kind, str(value), first=place))
                slot.fields.add(name)
                takers = (call.name for call in entry.calls if call.arguments.get(name) == value)
                slot.argument = slot.argument or next(((tool, name) for tool in takers), None)
    return list(slots.values())


def _slot_for(mention: Mention, text: str, slots: list[Slot]) -> Slot | None:
    kind, value, form = mention.spelling
    alike = [slot for slot in slots if (slot.kind, slot.value.lower()) == (kind, value.lower())]
    if not alike and kind in (Kind.DATE, Kind.TIME):  # said, but then corrected or never used
        slots.append(Slot(kind, value))
        return slots[-1]
    if kind != Kind.COUNT:
        return next(iter(alike), None)
    noun = "".join(key_of(text[mention.end :].replace("-", " "))[:1])
    named = [slot for slot in alike if _is_named(noun, slot)]
    if named or any(_is_named(noun, slot) for slot in slots if slot.kind == Kind.COUNT):
        return named[0] if len(named) == 1 else _frozen(named)
    before, asked = text[: mention.start].lower(), [slot for slot in alike if slot.argument]
    if noun in COUNTED or before.endswith(("for ", "party of ")):
        return asked[0] if len(asked) == 1 else _frozen(asked)
    counts_another_thing = len(noun) > 3 and noun not in _NO_NOUNS
    return None if counts_another_thing or (value, form) == ("1", "word") else _frozen(asked)


def _is_named(noun: str, slot: Slot) -> bool:
    """As "bedrooms" names `number_of_beds`."""
    stems = (
        word.removesuffix("s") for name in slot.fields for word in key_of(name.replace("_", " "))
    )
    return any(len(stem) > 2 and stem != "number" and noun.startswith(stem) for stem in stems)


def _frozen(slots: Sequence[Slot]) -> Slot | None:
    """Where it is unclear what a number refers to, none of the candidates changes."""
    for slot in slots:
        slot.is_free = False
    return None
