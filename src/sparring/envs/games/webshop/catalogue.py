"""The published product files."""

import json
import random
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from sparring.envs.search.bm25 import import_bm25s
from sparring.envs.search.words import keywords
from sparring.errors import InputError, describe
from sparring.seeds import derive_seed
from sparring.textfiles import read_text

MOST_FOUND = 50
_MOST_MB = 6144  # the whole catalogue takes 5 GB
_PRICE = re.compile(r"\$\s*(\d[\d,]*(?:\.\d+)?)")
_UNKNOWN_PRICE = 100.0


@dataclass(frozen=True)
class Product:
    """A product. Where `price_tag` is a range, `price` is drawn from it."""

    asin: str
    title: str
    description: str
    features: list[str]
    query: str
    categories: frozenset[str]
    options: dict[str, list[str]]
    attributes: list[str]
    price: float
    price_tag: str


class Catalogue:
    """Products by ASIN, what is annotated about each, and a BM25 index of their text."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.annotations: dict[str, Any] = self.read("items_ins_v2", dict)
        self.products: dict[str, Product] = {}
        for number, record in enumerate(self.read("items_shuffle", list), 1):
            try:
                if (asin := record["asin"]) != "nan" and len(asin) <= 10:
                    attributes = self.annotations.get(asin, {}).get("attributes", [])
                    self.products.setdefault(asin, _product(record, attributes))
            except (KeyError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{folder}: product {number} is not as WebShop publishes them "
                    f"({describe(error)}). Get the files again."
                ) from None

    def read(self, stem: str, kind: type) -> Any:
        """Read a published file, or else its 1,000-product version."""
        names = [f"{stem}{size}.json{packed}" for size in ("", "_1000") for packed in ("", ".gz")]
        if not (found := [path for name in names if (path := self._folder / name).is_file()]):
            raise InputError(
                f"{self._folder} has no {names[0]} or {names[2]}. Set 'env.game.data' to the "
                "folder with WebShop's files."
            )
        try:
            content = json.loads(read_text(found[0], _MOST_MB))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{found[0]}: not valid JSON ({error}). Get it again.") from None
        if not (isinstance(content, kind) and content):
            raise InputError(f"{found[0]} is not as WebShop publishes it. Get it again.")
        return content

    def search(self, query: str) -> list[Product]:
        """The products that match, the best first."""
        products, index = self._index
        if not (known := [term for term in keywords(query) if term in index.vocab_dict]):
            return []
        scores = index.get_scores(known)
        rows = np.flatnonzero(scores > 0)
        best = rows[np.argsort(-scores[rows], kind="stable")[:MOST_FOUND]]
        return [products[row] for row in best]

    @cached_property
    def _index(self) -> tuple[list[Product], Any]:
        def text(product: Product) -> str:
            options = (f"{name} {' '.join(values)}" for name, values in product.options.items())
            return " ".join([product.title, product.description, *product.features[:1], *options])

        products = list(self.products.values())
        index = import_bm25s().BM25(k1=0.9, b=0.4)  # as in the published Lucene index
        index.index([keywords(text(one)) for one in products], show_progress=False)
        return products, index


def read_catalogue(folder: Path | None) -> Catalogue:
    if folder is None or not folder.is_dir():
        raise InputError("set 'env.game.data' to the folder with WebShop's items_*.json files.")
    return _cached(folder, tuple(path.stat().st_mtime_ns for path in folder.glob("items_*")))


@lru_cache(maxsize=1)
def _cached(folder: Path, _changed: tuple[int, ...]) -> Catalogue:
    return Catalogue(folder)


def _product(record: dict[str, Any], attributes: list[str]) -> Product:
    listed = _PRICE.findall(record.get("pricing") or "")
    prices = [float(price.replace(",", "")) for price in listed[:2]] or [_UNKNOWN_PRICE]
    if not isinstance(record["name"], str):
        raise TypeError("its name is no text")
    features = record["small_description"]
    options = {
        name.lower(): [one["value"].strip().replace("/", " | ").lower() for one in values]
        for name, values in (record["customization_options"] or {}).items()
        if values
    }
    return Product(
        record["asin"],
        record["name"],
        record["full_description"],
        features if isinstance(features, list) else [features],
        record["query"].lower().strip(),
        frozenset(map(str.strip, record["product_category"].split("\u203a"))),
        options,
        attributes,
        random.Random(derive_seed("price", record["asin"])).uniform(prices[0], prices[-1]),
        " to ".join(f"${price:.2f}" for price in prices),
    )
