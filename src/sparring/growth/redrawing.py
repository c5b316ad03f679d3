"""Gives a conversation new values: in the user's words, the calls, the results and the replies."""

import json
import math
import random
import re
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from sparring.growth.catalogue import Catalogue
from sparring.growth.mentions import Kind, Mention, find, kind_of, usual_spellings
from sparring.growth.reading import COUNTED, Reading, Slot
from sparring.growth.spelling import ADVERBS, NUMBER_WORDS, date_forms, time_forms
from sparring.jsontext import json_or_text
from sparring.types import Call, LogEntry

Changes = dict[Slot, str]
_DAYS_AHEAD = 90
_ALIASED = 0.3  # how often a user says another name for a value that has one
_COINED = 0.5  # how often a name is made from the words of two others
_KEPT_FORM = 0.3  # how often a user's date or time keeps its form
_BEFORE_A_DATE = re.compile(
    r"(?:\b(for|to|of|until|till|by|from|is|be|about|it)|^|[.,:?!])\s*$", re.I
)


def draw_changes(
    reading: Reading, catalogue: Catalogue, rng: random.Random, start: int = 0
) -> Changes:
    """New values for the free slots that first appear at entry `start` or later."""
    slots = [slot for slot in reading.slots if slot.is_free and slot.first >= start]
    taken = {slot.value.lower() for slot in reading.slots if slot.kind != Kind.COUNT}
    changes = _dates(reading, slots, catalogue, rng) | _times(reading, slots, catalogue, rng)
    prose = " ".join(entry.content.lower() for entry in reading.log if entry.role == "user")
    for slot in slots:
        if (
            slot.kind == Kind.CODE
            and (slot.said or slot.argument)
            and not _is_fixed(slot, catalogue)
        ):
            known = catalogue.values(*slot.argument) if slot.argument and " " in slot.value else []
            options = [_other_digits(slot.value, rng), *known]
        elif slot.kind == Kind.COUNT and slot.argument and reading.log[slot.first].role == "user":
            held = {
                one.value for one in reading.slots if one.argument and one.fields == slot.fields
            }
            held |= {new for one, new in changes.items() if one.fields == slot.fields}
            held |= {one.spelling.value for one in find(prose, usual_spellings())}
            options = [v for v in catalogue.values(*slot.argument) if v not in {"0", *held}]
        elif slot.kind == Kind.TEXT and slot.argument:
            options = [
                v
                for v in _texts(*slot.argument, slot.value, catalogue, rng)
                if v.lower() not in prose
            ]
        else:
            continue
        if options := [v for v in options if v.lower() not in taken and _is_like(v, slot)]:
            changes[slot] = rng.choice(options)
            taken |= set() if slot.kind == Kind.COUNT else {changes[slot].lower()}
    names = {slot.value: new for slot, new in changes.items() if slot.kind == Kind.TEXT}
    for slot in (slot for slot in slots if slot.kind == Kind.TEXT and not slot.argument):
        for old in (old for old in names if old.istitle() and f" {old} " in f" {slot.value} "):
            changes[slot] = slot.value.replace(old, names[old])  # as in "Fresno Station"
    return changes


def rewrite(
    reading: Reading, changes: Changes, catalogue: Catalogue, rng: random.Random
) -> list[LogEntry]:
    """The log with the changes made."""
    log = []
    for place, entry in enumerate(reading.log):
        text = entry.content
        said = [(one, slot) for slot in changes for at, one in slot.said if at == place]
        for mention, slot in sorted(said, key=lambda pair: -pair[0].start):
            words, form = say(
                slot.kind, changes[slot], mention, entry.role, reading.today, catalogue, rng
            )
            text = _put(text, mention, words, form)
        if entry.role == "tool" and isinstance(data := json_or_text(text), dict | list):
            changed = with_changes(data, changes)
            text = text if changed == data else json.dumps(changed, ensure_ascii=False)
        calls = [
            Call(name=c.name, arguments=with_changes(c.arguments, changes)) for c in entry.calls
        ]
        log.append(entry.model_copy(update={"content": text, "calls": calls}))
    return log


def with_changes(data: Any, changes: Changes, name: str = "") -> Any:
    """JSON data with the changes made."""
    if isinstance(data, dict):
        return {key: with_changes(item, changes, key) for key, item in data.items()}
    if isinstance(data, list):
        return [with_changes(item, changes, name) for item in data]
    if not kind_of(data):
        return data
    for slot, new in changes.items():
        if str(data).lower() == slot.value.lower() and name in slot.fields:
            return type(data)(new)
    return data


def say(
    kind: Kind,
    value: str,
    like: Mention,
    role: str,
    today: date | None,
    catalogue: Catalogue,
    rng: random.Random,
) -> tuple[str, str]:
    """Words for a value, and their form. The assistant keeps its form, and users vary theirs."""
    form, is_user = like.spelling.form, role == "user"
    if kind == Kind.COUNT:
        is_word = rng.random() < 0.5 if is_user else form == "word"
        return NUMBER_WORDS[int(value)] if is_word else value, form
    if kind not in (Kind.DATE, Kind.TIME):
        aliases = list(catalogue.aliases.get(value, ()))
        return rng.choice(aliases) if aliases and is_user and rng.random() < _ALIASED else value, ""
    forms = (
        date_forms(date.fromisoformat(value), today)
        if kind == Kind.DATE
        else time_forms(_minutes(value))
    )
    if is_user and rng.random() > _KEPT_FORM:
        # Those that take reckoning need the most practice.
        weights = [3 if name in (*ADVERBS, "spoken", "part") else name != "iso" for name in forms]
        [form] = rng.choices(list(forms), weights)
    elif form not in forms:
        near = (
            name for name in (*ADVERBS[:3], *ADVERBS[3:5] * (form in ADVERBS[3:])) if name in forms
        )
        form = next(near, "month nth" if kind == Kind.DATE else "am")
    return forms[form], form


def _put(text: str, mention: Mention, words: str, form: str) -> str:
    """Replace a mention, and make the words around it agree."""
    before, after, (kind, old, old_form) = (
        text[: mention.start],
        text[mention.end :],
        mention.spelling,
    )
    if kind == Kind.DATE and form in ADVERBS:
        before = re.sub(r"\bon $", "", before, flags=re.I)
    elif kind == Kind.DATE and old_form in ADVERBS and not re.search(r"(?i)\bon $", before):
        before += "" if _BEFORE_A_DATE.search(before) else "on "
    elif kind == Kind.COUNT and (old == "1") != (is_one := words in ("1", "one")):
        after = re.sub(
            r"^ ([a-z]+)\b", lambda noun: f" {_agreeing(noun[1], is_one, before)}", after
        )
    elif kind == Kind.TEXT:
        words = words.title() if old.islower() and text[mention.start].isupper() else words
        before = re.sub(r"\b([Aa])n? $", r"\1n " if words[0] in "AEIOUaeiou" else r"\1 ", before)
    return before + words + (after.removeprefix(".") if words.endswith(".") else after)


def _agreeing(noun: str, is_one: bool, before: str) -> str:
    if noun in ("people", "person", "persons"):
        return "person" if is_one else "people"
    if is_one:
        return noun.removesuffix("s") if len(noun) > 3 and not noun.endswith("ss") else noun
    # In "a one bed flat" the noun stays as it is, and in "for one at six" there is none.
    is_noun = noun in COUNTED or noun.endswith(("room", "bed", "bath"))
    return f"{noun}s" if is_noun and not re.search(r"(?i)\ban? $", before) else noun


def _texts(tool: str, name: str, old: str, catalogue: Catalogue, rng: random.Random) -> list[str]:
    """What may replace a text. Always to replace a common one would make it the rarest."""
    if rng.random() < catalogue.commonness(tool, name, old):
        return []
    if len(names := catalogue.names(tool, name)) < 2 or rng.random() >= _COINED:
        return catalogue.values(tool, name)
    # A few names are soon learnt by heart, and new ones must be copied.
    first, second = rng.sample(names, 2)
    return [
        " ".join(first[: rng.randrange(1, len(first))] + second[rng.randrange(1, len(second)) :])
    ]


def _dates(
    reading: Reading, slots: Sequence[Slot], catalogue: Catalogue, rng: random.Random
) -> Changes:
    """Coming dates are drawn from the range that the seeds use, in the order that they had.

    Where today is not known, all move by the same few days.
    """
    own = sorted((slot for slot in slots if slot.kind == Kind.DATE), key=lambda slot: slot.value)
    if not (today := reading.today):
        shift = timedelta(rng.randint(-14, 14))
        is_whole = len(own) == sum(slot.kind == Kind.DATE for slot in reading.slots)
        return {slot: str(date.fromisoformat(slot.value) + shift) for slot in own if is_whole}
    coming = [str(today + timedelta(days)) for days in range(_DAYS_AHEAD)]
    own = [slot for slot in own if slot.value in coming]
    last = max([coming[13], *(day for day in catalogue.of_kind(Kind.DATE) if day in coming)])
    fixed = {slot.value for slot in reading.slots if slot not in own}
    days = [day for day in coming if day <= last and day not in fixed]
    return (
        dict(zip(own, sorted(rng.sample(days, len(own))), strict=True)) if days[len(own) :] else {}
    )


def _times(
    reading: Reading, slots: Sequence[Slot], catalogue: Catalogue, rng: random.Random
) -> Changes:
    """All move by the same amount, so that "half an hour later" stays true."""
    own = [slot for slot in slots if slot.kind == Kind.TIME]
    fixed = {slot.value for slot in reading.slots if slot not in own}
    minutes, known = (
        [_minutes(s.value) for s in own],
        list(map(_minutes, catalogue.of_kind(Kind.TIME))),
    )
    if not own or not known:
        return {}
    step = math.gcd(*known, 15) if math.gcd(*known, 15) > 5 else 10
    low, high = min(known + minutes) - min(minutes), max(known + minutes) - max(minutes)
    shift = step * rng.randint(-(-low // step), high // step)
    moved = [time_forms(one + shift)["24 hours"] for one in minutes]
    return dict(zip(own, moved, strict=True)) if shift and fixed.isdisjoint(moved) else {}


def _is_like(value: str, slot: Slot) -> bool:
    is_wording = " " in slot.value or slot.kind == Kind.TEXT
    return kind_of(value) in ((Kind.TEXT, Kind.CODE) if is_wording else (slot.kind,))


def _is_fixed(slot: Slot, catalogue: Catalogue) -> bool:
    return bool(slot.argument) and "enum" in catalogue.schemas.get(slot.argument or ("", ""), {})


def _other_digits(value: str, rng: random.Random) -> str:
    """Each number keeps its first digit and its final zeros, and so its size."""

    def other(number: re.Match[str]) -> str:
        return "".join(rng.choices("0123456789", k=len(number[0])))

    return re.sub(r"(?<=[0-9])[0-9]*[1-9]", other, value)


def _minutes(time: str) -> int:
    return 60 * int(time[:2]) + int(time[3:])
