"""Works out the calls that answer TAT-QA's questions (Zhu et al., 2021).

A question is kept if its table has a column for each year, and a lookup, or one calculation on
the cells that its derivation names, gives the published answer.
"""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from sparring.data.records import Layout, stream_records
from sparring.envs.finance.cases import Case, Exchange
from sparring.envs.finance.reports import NO_SUCH_ITEM, Figures, ReportDesk, plain
from sparring.errors import InputError
from sparring.types import Call
from sparring.validation import validate

_LAYOUT = Layout(("table",), ("table", "questions"), "table,questions")
_YEAR = re.compile(r"(?<![\d,.])(?:19|20)\d\d(?!\d|[,.]\d)")
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_CELL = re.compile(rf"(?P<negative>[-\u2212(])?(?P<number>{_NUMBER.pattern})\)?")
_OF_TWO = {
    "subtract": ("value", "minus"),
    "percent_change": ("new", "old"),
    "divide": ("value", "by"),
    "percent_of": ("part", "whole"),
}


class _Table(BaseModel):
    table: list[list[str]]


class _Question(BaseModel):
    question: str
    answer: float | list[str] | str
    answer_type: str
    answer_from: str
    derivation: str = ""


class _Report(BaseModel):
    table: _Table
    questions: list[_Question]


class _Cell(NamedTuple):
    item: str
    year: int
    value: float


def read_cases(path: Path) -> list[Case]:
    """The file's questions that the desk's tools can answer, in its order."""
    cases = []
    for place, record in stream_records(path, {"table", "questions"}, _LAYOUT):
        report = validate(_Report, record, f"{path}, {place}")
        figures = figures_of(report.table.table)
        cases += [case for one in report.questions if (case := _case(one, figures))]
    if not cases:
        raise InputError(f"{path} has no question about a table with a column for each year.")
    return cases


def misnamed(lookup: Call, rng: random.Random) -> tuple[Call, str]:
    """The lookup with its item as a question might word it, and the error that follows."""
    item = lookup.arguments["item"]
    near = {item.lower(), item.title(), item.rpartition(" ")[0], f"Total {item.lower()}"}
    arguments = lookup.arguments | {"item": rng.choice(sorted(near - {item, ""}))}
    return Call(name=lookup.name, arguments=arguments), f"Error: {NO_SUCH_ITEM}"


def figures_of(rows: Sequence[Sequence[str]]) -> Figures:
    """The table's numbers. Rows and columns that their label does not identify are left out."""
    body = next((n for n, row in enumerate(rows) if _holds_figures(row)), len(rows))
    years = {}
    for column in range(1, max(map(len, rows), default=0)):
        heading = " ".join(row[column] for row in rows[:body] if column < len(row))
        if len(found := set(_YEAR.findall(heading))) == 1:
            years[column] = found.pop()
    if len(set(years.values())) < len(years):
        return {}
    labelled = [(" ".join(row[0].split()), row) for row in rows[body:] if _holds_figures(row)]
    counts = Counter(label for label, _ in labelled)
    figures = {
        label: {
            years[column]: value
            for column, text in enumerate(row)
            if column in years and (value := _number(text)) is not None
        }
        for label, row in labelled
        if label and counts[label] == 1
    }
    return {label: row for label, row in figures.items() if row}


def _holds_figures(row: Sequence[str]) -> bool:
    return any(_number(text) is not None and not _YEAR.search(text) for text in row[1:])


def _number(text: str) -> float | None:
    """Accounts write a negative number in brackets."""
    if not (found := _CELL.fullmatch(re.sub(r"[\s$€£%]", "", text))):
        return None
    return plain(float(found["number"].replace(",", "")) * (-1 if found["negative"] else 1))


def _case(question: _Question, figures: Figures) -> Case | None:
    desk, answer = ReportDesk(figures), question.answer
    if question.answer_from == "text":
        return None
    if question.answer_type == "span" and isinstance(answer, list) and len(answer) == 1:
        cells = [cell for cell in _cells(figures) if cell.value == _number(answer[0])]
        if len(cells) != 1:
            return None
        kind, calls = "lookup", _lookups(cells)
    elif question.answer_type == "arithmetic" and isinstance(answer, float):
        cells = _operands(question.derivation, figures)
        right = (call for call in _calculations(cells) if _gives(desk, call, answer))
        if not (last := next(right, None)):
            return None
        kind, calls = last.name, [*_lookups(cells), last]
    else:
        return None
    played = [(call, str(getattr(desk, call.name)(**call.arguments))) for call in calls]
    result, years = played[-1][1], sorted({year for row in figures.values() for year in row})
    listing = f"Line items: {'; '.join(figures)}\nYears: {', '.join(years)}"
    user = f"{listing}\n\n{' '.join(question.question.split())}"
    return Case(kind, {"figures": figures}, [Exchange(user, played, f"It is {result}.", [result])])


def _cells(figures: Figures) -> Iterator[_Cell]:
    for item, row in figures.items():
        yield from (_Cell(item, int(year), value) for year, value in row.items())


def _operands(derivation: str, figures: Figures) -> list[_Cell]:
    """The cells that a derivation names, or none if one could be either of two."""
    cells: list[_Cell] = []
    for number in dict.fromkeys(map(_number, _NUMBER.findall(derivation))):
        found = [cell for cell in _cells(figures) if abs(cell.value) == number]
        if len(found) > 1:
            return []
        cells += found
    return cells


def _calculations(cells: Sequence[_Cell]) -> Iterator[Call]:
    if len(cells) == 2:
        for name, keys in _OF_TWO.items():
            yield Call(name=name, arguments={k: c.value for k, c in zip(keys, cells, strict=True)})
    if len(cells) > 1:
        values = [cell.value for cell in _newest_first(cells)]
        yield from (Call(name=name, arguments={"values": values}) for name in ("average", "add"))


def _gives(desk: ReportDesk, call: Call, answer: float) -> bool:
    with suppress(ValueError):
        return bool(getattr(desk, call.name)(**call.arguments) == answer)
    return False


def _lookups(cells: Sequence[_Cell]) -> list[Call]:
    first, *others = _newest_first(cells)
    if len(others) == 1 and others[0].item == first.item:
        arguments: dict[str, Any] = {"item": first.item, "year": first.year}
        return [Call(name="get_two_years", arguments=arguments | {"other": others[0].year})]
    return [
        Call(name="get_figure", arguments={"item": cell.item, "year": cell.year})
        for cell in (first, *others)
    ]


def _newest_first(cells: Sequence[_Cell]) -> list[_Cell]:
    """One order for all references, where the derivations have any."""
    return sorted(cells, key=lambda cell: -cell.year)
