"""Checks that the values an agent uses have a source, and that it reports a result.

A reply's values are its numbers, times, addresses and links. Rounding, percentages, 12-hour times
and whole numbers up to 12 do not count as invented. Names are not checked, since no rule tells one
from any other word.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from sparring.jsontext import json_or_text, leaves
from sparring.types import Action, Call

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_TIME = re.compile(r"(?<![\d:])(\d{1,2}):(\d\d)(?::\d\d)?(?!\d)")
_ADDRESS = re.compile(r"https?://\S*[\w/]|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
# Counts, hours and months: people spell them out, and an agent may rightly count for itself.
_SMALL = "zero one two three four five six seven eight nine ten eleven twelve"
_SPELT = {word: float(number) for number, word in enumerate(_SMALL.split())}
_SHORTEST_NAME = 3


class Sources:
    """All the text that an agent may take values from."""

    def __init__(self, texts: Iterable[str]) -> None:
        text = "\n".join(texts)
        self._text, self._words = text.casefold(), set(_words(text))
        self._numbers = _numbers(text)
        self._times = {(int(hour) % 12, int(minute)) for hour, minute in _TIME.findall(text)}

    def lacking_in_reply(self, reply: str) -> list[str]:
        """The reply's values that no source has."""
        found = [one for one in _ADDRESS.findall(reply) if one.casefold() not in self._text]
        reply = _ADDRESS.sub(" ", reply)
        found += [one[0] for one in _TIME.finditer(reply) if not self._has_time(one)]
        numbers = _NUMBER.findall(_TIME.sub(" ", reply))
        return found + [one for one in numbers if not self._has_number(one)]

    def lacking_in_call(self, call: Call) -> list[str]:
        """The argument values that no source has."""
        return [
            value
            for value in _values(call.arguments)
            if self.lacking_in_reply(value)
            or not self._words.issuperset(word for word in _words(value) if word.isalpha())
        ]

    def _has_time(self, time: re.Match[str]) -> bool:
        hour, minute = int(time[1]) % 12, int(time[2])
        return not minute or (hour, minute) in self._times  # "5 pm" may be written "17:00"

    def _has_number(self, written: str) -> bool:
        if written.isdecimal() and float(written) in _SPELT.values():
            return True
        places = len(re.split("[.,]", written)[-1]) if not written.isdecimal() else 0
        # Rounded, a share as a percentage, or cents as money.
        scaled = {round(n * scale, places) for n in self._numbers for scale in (1, 100)}
        scaled |= {round(number / 100, 2) for number in self._numbers if places == 2}
        return written in self._words or not (self._numbers | scaled).isdisjoint(_readings(written))


def leaves_unreported(reply: str, reference: str, action: Action, asked: str) -> bool:
    """Whether the reference reports a number from the result, and the reply nothing from it."""
    known = f"{asked}\n{action.call.key if action.call else ''}"
    numbers = _numbers(action.result.text) - _numbers(known)
    if numbers.isdisjoint(_numbers(reference)):
        return False
    spelt = {_SPELT[word] for word in _words(reply) if word in _SPELT}
    stated = _numbers(reply) | spelt
    if any(round(number, places) in stated for number in numbers for places in (0, 1, 2, 15)):
        return False
    names = (name.casefold() for name in _values(json_or_text(action.result.text)))
    return not any(
        len(name) >= _SHORTEST_NAME and name in reply.casefold() and name not in known.casefold()
        for name in names
    )


def as_source(data: object) -> str:
    return json.dumps(data, ensure_ascii=False)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _numbers(text: str) -> set[float]:
    """Every number that the text could mean: "1,200" is also 1 and 200."""
    found = _NUMBER.findall(text)
    parts = [part for one in found for part in re.split("[.,]", one)]
    return {number for one in (*found, *parts) for number in _readings(one)}


def _readings(written: str) -> Iterator[float]:
    """Parse a number with a decimal point, and with a decimal comma."""
    for plain in (written.replace(",", ""), written.replace(".", "").replace(",", ".")):
        with suppress(ValueError):
            yield float(plain)


def _values(data: object) -> list[str]:
    return [str(leaf) for _, leaf in leaves(data) if not isinstance(leaf, bool | None)]
