"""The clerk's side: the three databases, and tools to search and to book."""

import calendar
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from sparring.jsontext import parse_json
from sparring.textfiles import read_text
from sparring.types import Schema, Tool

Row = dict[str, str]
_AREA = {"enum": ["centre", "east", "north", "south", "west"]}
_PRICE = {"enum": ["cheap", "moderate", "expensive"]}
_DAY = {"enum": [day.lower() for day in calendar.day_name]}
_TIME = {"type": "string", "pattern": "^[0-2][0-9]:[0-5][0-9]$"}
_TEXT, _COUNT, _SWITCH = (
    {"type": "string"},
    {"type": "integer", "minimum": 1},
    {"enum": ["yes", "no"]},
)


class Domain(NamedTuple):
    """The schemas of what is searched by and of what a booking needs, and what names a row."""

    searched: dict[str, Schema]
    booked: dict[str, Schema]
    key: str = "name"


DOMAINS = {
    "restaurant": Domain(
        {"food": _TEXT, "area": _AREA, "pricerange": _PRICE, "name": _TEXT},
        {"day": _DAY, "time": _TIME, "people": _COUNT},
    ),
    "hotel": Domain(
        {"type": {"enum": ["guesthouse", "hotel"]}, "area": _AREA, "pricerange": _PRICE}
        | {"stars": {"type": "integer"}, "parking": _SWITCH, "internet": _SWITCH, "name": _TEXT},
        {"day": _DAY, "stay": _COUNT | {"description": "Nights"}, "people": _COUNT},
    ),
    "train": Domain(
        {
            "departure": _TEXT,
            "destination": _TEXT,
            "day": _DAY,
            "leaveAt": _TIME,
            "arriveBy": _TIME,
        },
        {"people": _COUNT},
        "trainID",
    ),
}


def tools_of(name: str) -> list[Tool]:
    """A domain's two tools."""
    domain = DOMAINS[name]
    search = {"type": "object", "properties": domain.searched, "additionalProperties": False}
    fields = {domain.key: _TEXT} | domain.booked
    booking = search | {"properties": fields, "required": list(fields)}
    return [
        Tool(name=f"find_{name}", description=f"Search for a {name}.", parameters=search),
        Tool(name=f"book_{name}", description=f"Book a {name} that was found.", parameters=booking),
    ]


@lru_cache(maxsize=6)
def database(folder: Path, name: str) -> list[Row]:
    """A domain's rows, with only the fields that are searched by."""
    domain, rows = DOMAINS[name], parse_json(read_text(folder / f"{name}_db.json"))
    return [{k: row[k] for k in (domain.key, *domain.searched) if k in row} for row in rows]


def holds(row: Row, name: str, wanted: object) -> bool:
    """Whether a row meets one constraint. A train may leave later, or arrive earlier."""
    own, text = row.get(name, ""), str(wanted).lower()
    if name in ("leaveAt", "arriveBy"):
        return own >= text if name == "leaveAt" else row["leaveAt"] <= own <= text
    return own.lower().removeprefix("the ") == text.removeprefix("the ")


def search(rows: Sequence[Row], constraints: Mapping[str, object]) -> list[Row]:
    """The rows that meet every constraint. Before a deadline, the latest train comes first."""
    found = [row for row in rows if all(holds(row, *one) for one in constraints.items())]
    return found[::-1] if "arriveBy" in constraints else found


def listing(found: Sequence[Row]) -> str:
    """What a search shows."""
    return json.dumps({"count": len(found), "first": next(iter(found), None)})
