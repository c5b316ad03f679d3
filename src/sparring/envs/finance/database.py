"""The firm's SQLite database. Every client, fund, stock and number in it is made up.

Stored tasks hold its numbers, so it must never change: a test checks its digest.
"""

import itertools
import random
import sqlite3
from contextlib import closing
from functools import cache

RISKS = ("low", "medium", "high")
_SEED = 2603
_FIRST_NAMES = (
    "Ada Ben Cora Dev Elsa Finn Gina Hugo Iris Jon Kira Leo Mia Nils Olga Pete Rosa Sam Tara Uma"
)
_SURNAMES = (
    "Acorn Bramble Clover Dewdrop Ember Fern Gale Hazel Inkwell Juniper Kettle Lantern Marble "
    "Nettle Otter Pebble Quill Rook Sorrel Thistle Umber Velvet Walnut Yarrow Zephyr Barley "
    "Cinder Dapple Flint Gander"
)
_COLOURS = "Amber Blue Copper Golden Green Ivory Purple Scarlet Silver Violet"
_BEASTS = "Dragon Griffin Kraken Phoenix Sphinx Unicorn"
_SCHEMA = """
CREATE TABLE clients (id INTEGER PRIMARY KEY, name TEXT UNIQUE COLLATE NOCASE, cash INTEGER,
                      risk TEXT, last_trade TEXT);
CREATE TABLE funds (code TEXT PRIMARY KEY, name TEXT UNIQUE COLLATE NOCASE, fee REAL, risk TEXT);
CREATE TABLE returns (fund TEXT REFERENCES funds, years INTEGER, percent REAL,
                      PRIMARY KEY (fund, years));
CREATE TABLE stocks (ticker TEXT PRIMARY KEY, price INTEGER, close INTEGER, dividend REAL);
CREATE TABLE holdings (client INTEGER REFERENCES clients, fund TEXT REFERENCES funds,
                       units INTEGER, PRIMARY KEY (client, fund));
CREATE TABLE rates (currency TEXT PRIMARY KEY, per_dollar REAL);
"""


def connect() -> sqlite3.Connection:
    """Open a private copy in memory."""
    connection = sqlite3.connect(":memory:")
    connection.deserialize(_image())
    return connection


@cache
def _image() -> bytes:
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(_SCHEMA)
        for table, rows in _rows(random.Random(_SEED)).items():
            marks = ", ".join("?" * len(rows[0]))
            connection.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
        connection.commit()
        return connection.serialize()


def _rows(rng: random.Random) -> dict[str, list[tuple[object, ...]]]:
    def tenths(low: int, high: int) -> float:
        return rng.randint(low, high) / 10

    names = _combined(_FIRST_NAMES, _SURNAMES)
    clients = dict(zip(rng.sample(range(100, 1000), len(names)), names, strict=True))
    names = _combined(_COLOURS, _BEASTS)
    funds = {f"F{n}": name for n, name in zip(rng.sample(range(10, 100), 60), names, strict=True)}
    tickers = ["ZZ" + "".join(pair) for pair in itertools.permutations("BDKLMRTV", 2)]
    prices = {ticker: rng.randint(15, 95) for ticker in tickers}
    months = ("January", "March", "April", "June", "July", "October")
    return {
        "clients": [
            (
                number,
                name,
                rng.randint(10, 99) * 100,
                rng.choice(RISKS),
                f"{rng.choice(months)} {rng.randint(1, 28)}",
            )
            for number, name in clients.items()
        ],
        "funds": [(code, name, tenths(1, 19), rng.choice(RISKS)) for code, name in funds.items()],
        "returns": [(code, years, tenths(5, 99)) for code in funds for years in (1, 3, 5)],
        "stocks": [
            (ticker, price, price + rng.choice([-3, -2, -1, 1, 2, 3]), tenths(1, 49))
            for ticker, price in prices.items()
        ],
        "holdings": [(number, rng.choice(list(funds)), rng.randint(10, 99)) for number in clients],
        "rates": [("EUR", 0.9), ("GBP", 0.8), ("CAD", 1.4)],
    }


def _combined(first: str, second: str) -> list[str]:
    return [" ".join(pair) for pair in itertools.product(first.split(), second.split())]
