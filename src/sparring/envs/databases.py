"""The contents of a SQLite database, as a state."""

import hashlib
import json
import re
import sqlite3
from contextlib import closing
from typing import Any

MOST_ROWS = 1000  # every episode stores its states
_TABLES = "select name from sqlite_master where type = 'table' and name not glob 'sqlite_*'"
_CLOCK_OR_CHANCE = re.compile(r"current_(time|date)|'now'|unixepoch\(\)|random", re.I)


def connection_of(value: object) -> sqlite3.Connection | None:
    """The connection, if the value is a SQLite connection or cursor."""
    if isinstance(value, sqlite3.Cursor):
        return value.connection
    return value if isinstance(value, sqlite3.Connection) else None


def contents(connection: sqlite3.Connection) -> dict[str, Any]:
    """Each table's sorted rows, or a digest of them if there are over MOST_ROWS."""
    with closing(connection.cursor()) as cursor:
        cursor.row_factory = None
        return {name: _table(cursor, name) for [name] in cursor.execute(_TABLES).fetchall()}


def is_on_disk(connection: sqlite3.Connection) -> bool:
    with closing(connection.cursor()) as cursor:
        cursor.row_factory = None
        return any(file for *_, file in cursor.execute("pragma database_list"))


def _table(cursor: sqlite3.Cursor, name: str) -> Any:
    defaults = cursor.execute("select name, dflt_value from pragma_table_info(?)", [name])
    # The database fills these in, differently in every episode.
    changing = {column for column, default in defaults if _CLOCK_OR_CHANCE.search(default or "")}
    quoted = name.replace('"', '""')
    cursor.execute(f'select * from "{quoted}"')
    columns = [column for column, *_ in cursor.description]
    rows = [
        {k: _plain(cell) for k, cell in zip(columns, row, strict=True) if k not in changing}
        for row in cursor
    ]
    rows.sort(key=lambda row: list(map(_rank, row.values())))
    if len(rows) <= MOST_ROWS:
        return rows
    return {"rows": len(rows), "sha256": hashlib.sha256(json.dumps(rows).encode()).hexdigest()}


def _plain(cell: object) -> object:
    if isinstance(cell, bytes):
        return cell.hex()
    return cell if isinstance(cell, str | int | float | None) else str(cell)


def _rank(cell: object) -> tuple[int, float, str]:
    return (0, cell, "") if isinstance(cell, int | float) else (1, 0, repr(cell))
