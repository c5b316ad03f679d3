"""Draws a new value that looks like an old one. Each function gives None for other kinds."""

import random
import re
from collections.abc import Sequence
from functools import cache

_DATE_OR_TIME = re.compile(r"\d[-/:.]\d{1,2}(?!\d)|(?<!\d)(?:19|20)\d\d(?!\d)")
_VERSIONED = re.compile(r"(?P<stem>.+?)(?:_v?\d{1,2})?(?P<ending>\.[A-Za-z]\w{0,3})?")


def new_code(old: str, rng: random.Random) -> str | None:
    """Redraw the digits of an id or a code."""
    if sum(map(str.isdecimal, old)) < 2 or " " in old or _DATE_OR_TIME.search(old):
        return None

    def redraw(run: re.Match[str]) -> str:
        lowest = 0 if run[0].startswith("0") else 10 ** (len(run[0]) - 1)
        return str(rng.randrange(lowest, 10 ** len(run[0]))).zfill(len(run[0]))

    return re.sub(r"\d+", redraw, old)


def is_name(text: str) -> bool:
    """Whether it could be a person's first name, alone or before a family name."""
    words = text.split(" ")
    female, male, _ = _names()
    known = words[0] in female or words[0] in male
    return known and len(words) <= 2 and all(word.isalpha() and word.istitle() for word in words)


def new_name(old: str, rng: random.Random) -> str | None:
    """Draw another person's name of the same gender, since pronouns may follow it."""
    if not is_name(old):
        return None
    female, male, family = _names()
    first = rng.choice(list(female if old.split(" ")[0] in female else male))
    return f"{first} {rng.choice(family)}" if " " in old else first


def new_label(old: str, rng: random.Random) -> str | None:
    """Give a file or folder name a version suffix, so that prose about it still fits."""
    if not re.fullmatch(r"[\w.-]*[A-Za-z][\w.-]*", old) or not (parts := _VERSIONED.fullmatch(old)):
        return None
    mark = rng.choice([f"v{rng.randint(2, 9)}", f"{rng.randint(1, 40):02d}"])
    return f"{parts['stem']}_{mark}{parts['ending'] or ''}"


def new_quantity(old: str, seen: Sequence[float], rng: random.Random) -> str:
    """A number as round as `old`, in the range of those `seen`, or else near it."""
    whole, _, decimals = old.partition(".")
    zeros = len(whole) - len(whole.rstrip("0"))
    unit = 10.0 ** -len(decimals) if decimals else 10.0 ** max(0, zeros - 1)
    ends = (min(seen), max(seen)) if len(set(seen)) > 2 else (0.6 * float(old), 1.3 * float(old))
    return f"{round(rng.uniform(*ends) / unit) * unit:.{len(decimals)}f}"


@cache
def _names() -> tuple[dict[str, None], dict[str, None], list[str]]:
    """Women's, men's and family names."""
    from faker.providers.person import de_DE, en, en_IN, en_US, es_ES

    def plain(lists: Sequence[Sequence[str]]) -> dict[str, None]:
        names = {name for listed in lists for name in listed}
        return dict.fromkeys(sorted(name for name in names if name.isascii() and name.isalpha()))

    places = [one.Provider for one in (de_DE, en, en_IN, en_US, es_ES)]
    return (
        plain([list(place.first_names_female) for place in places]),
        plain([list(place.first_names_male) for place in places]),
        list(plain([list(en_US.Provider.last_names)])),
    )
