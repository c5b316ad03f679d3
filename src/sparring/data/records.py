"""The records of a file that is JSON Lines, a JSON array, CSV or TSV."""

import csv
import io
import json
import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import zip_longest
from pathlib import Path
from typing import Any

from sparring.errors import InputError
from sparring.jsontext import parse_json, parse_json_at
from sparring.textfiles import MAX_FILE_MB, read_text
from sparring.types import Task, Turn

Record = tuple[str, dict[str, Any]]  # with its place in the file, such as "line 3"
_SEPARATORS = ",\t;|"
_TITLE_ROWS = 20
_SPACE = re.compile(r"[\s\ufeff]*")
_TASK_COLUMNS = {"prompt", "messages", *Task.model_fields, *Turn.model_fields}
_TASK_COLUMNS -= {"log", "offered", "decision", "squad_match"}  # which no table holds


@dataclass(frozen=True)
class Layout:
    """What a kind of file holds. A table's header is known by one of its `key_columns`."""

    key_columns: tuple[str, ...]
    json_columns: tuple[str, ...]
    header: str  # an example
    most_mb: int = MAX_FILE_MB
    is_free: bool = False  # any key may occur, so all are read, and JSON's keep their letter case


_JSON_COLUMNS = "state calls expect tools evidence answer_evidence turns messages may_fail"
TASKS = Layout(("prompt", "turns", "messages"), tuple(_JSON_COLUMNS.split()), "prompt,answer")


def read_records(
    path: Path, columns: Set[str] | None = None, layout: Layout = TASKS
) -> list[Record]:
    """Every record. Of a table, the `columns` are read, or else those of a task."""
    return list(stream_records(path, columns, layout))


def stream_records(
    path: Path, columns: Set[str] | None = None, layout: Layout = TASKS
) -> Iterator[Record]:
    """The same one at a time, since parsed JSON takes ten times the room of its text."""
    text = read_text(path, layout.most_mb)
    suffix, start = (
        Path(path.name.lower().removesuffix(".gz")).suffix,
        text.lstrip("\ufeff \t\n")[:1],
    )
    if start and (suffix in (".csv", ".tsv") or ("json" not in suffix and start not in "[{")):
        return _table(path, text, columns, layout)
    values = _json_values(path, text)
    return ((place, _as_record(path, place, value, layout)) for place, value in values)


def stored_records(path: Path, columns: Set[str] | None = None) -> list[str]:
    """Each record as a line of JSON."""
    return [json.dumps(record, ensure_ascii=False) for _, record in read_records(path, columns)]


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """The values that follow each other in the text. An array stands for its items."""
    line, start, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line, start = line + text.count("\n", start, space.end()), space.end()
        try:
            value, end = parse_json_at(text, start)
        except json.JSONDecodeError as error:
            # An unfinished line is noticed only at the start of the next.
            at = line if error.colno == 1 and text[start] == "{" else error.lineno
            raise InputError(
                f"{path}, line {at}: not valid JSON ({error.msg}, column {error.colno}). Write "
                "one JSON object on each line or one array of them, or name a table .csv."
            ) from None
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}. Correct it.") from None
        if isinstance(value, list) and not is_conversation(value) and not text[end:].strip():
            yield from ((f"item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"line {line}", value


def is_conversation(value: object) -> bool:
    """Whether it is a bare list of OpenAI messages."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("role" in first or "from" in first)


def _as_record(path: Path, place: str, value: object, layout: Layout) -> dict[str, Any]:
    if is_conversation(value):
        return {"messages": value}
    if not isinstance(value, dict):
        raise InputError(f"{path}, {place}: not a task. Write each task as one JSON object.")
    if layout.is_free:
        return value
    record = {key.strip().lower(): item for key, item in value.items()}
    if len(record) < len(value):
        raise InputError(f"{path}, {place}: two keys differ only in letter case. Remove one.")
    return record


def _find_header(path: Path, text: str, layout: Layout) -> tuple[int, str]:
    """The header's line and the separator. Lines above it are a title."""
    found = []
    for index, line in enumerate(text.split("\n", _TITLE_ROWS)[:_TITLE_ROWS]):
        for separator in _SEPARATORS:
            names = [_name(cell.strip().strip('"')) for cell in line.split(separator)]
            if set(layout.key_columns).intersection(names):
                found.append((sum(map(bool, names)) == 1, index, separator))
    if not found:
        raise InputError(
            f"{path} has no '{layout.key_columns[0]}' column in its first {_TITLE_ROWS} rows. "
            f"Add a header row, such as {layout.header}, or name a JSON file .jsonl."
        )
    return min(found)[1:]


def _table(path: Path, text: str, columns: Set[str] | None, layout: Layout) -> Iterator[Record]:
    first, separator = _find_header(path, text, layout)
    body = io.StringIO(text.split("\n", first)[-1])
    rows = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    line = first + 1
    try:
        names = [_name(cell) for cell in next(rows)]
        if repeated := [name for name in names if name and names.count(name) > 1]:
            raise InputError(f"{path}, line {line}: two columns are '{repeated[0]}'. Rename one.")
        # A sheet's own columns are skipped. A misspelt key is read, so that it is refused.
        wanted = columns or {n for n in names if get_close_matches(n, _TASK_COLUMNS, cutoff=0.8)}
        wanted = set(names) if layout.is_free else wanted
        line = first + rows.line_num + 1
        for row in rows:
            if any(map(str.strip, row)) and [_name(cell) for cell in row] != names:
                yield f"line {line}", _row(names, row, f"{path}, line {line}", wanted, layout)
            line = first + rows.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Check that row's quotes.") from None


def _row(
    names: list[str], row: list[str], place: str, wanted: Set[str], layout: Layout
) -> dict[str, Any]:
    record = {}
    for column, (name, cell) in enumerate(zip_longest(names, map(str.strip, row)), 1):
        if cell and not name:
            raise InputError(
                f"{place}: column {column} has no header. Name it, or put quotes around a cell "
                "that holds the separator."
            )
        try:
            if cell and name in wanted:
                record[name] = parse_json(cell) if name in layout.json_columns else cell
        except ValueError as error:
            raise InputError(
                f"{place}: '{name}' is not valid JSON ({error}). Correct it."
            ) from None
    return record


def _name(cell: str) -> str:
    return cell.strip().lstrip("\ufeff").lower()
