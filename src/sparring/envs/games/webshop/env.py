"""The shop's pages: search, results, item and purchase."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import partial

from sparring.envs.env import EnvFactory
from sparring.envs.games.settings import GameSettings
from sparring.envs.games.text import TextGame, View
from sparring.envs.games.webshop.catalogue import Catalogue, Product, read_catalogue
from sparring.envs.games.webshop.goals import Goal
from sparring.envs.games.webshop.score import Nouns, load_nouns, score
from sparring.errors import InputError
from sparring.types import State, Task
from sparring.validation import validate

_ACTION = re.compile(r"(search|click) ?\[(.+)\]")
_PRICE_LIMIT = re.compile(r", and price lower than [\d.]+ dollars$")
_HOME, _BACK, _NEXT, _BUY = "back to search", "< prev", "next >", "buy now"
_DETAILS = ("description", "features")
_PAGES_TRIED = 3  # by the walkthrough, before it searches for the title
_DETAIL_CHARACTERS = 1500


def open_shop(settings: GameSettings) -> EnvFactory:
    return partial(Visit, settings, read_catalogue(settings.data), load_nouns(settings.nouns))


class Visit(TextGame):
    """One shopping episode. Clicks work on what the current page shows in brackets."""

    instructions = (
        "You buy what the user wants in a web shop. Reply with one action: search[some words], "
        "or click[x] for an [x] on the page. Click an item's options before you buy it."
    )

    def __init__(
        self, settings: GameSettings, catalogue: Catalogue, nouns: Nouns, task: Task
    ) -> None:
        super().__init__(task, settings)
        self._catalogue, self._nouns = catalogue, nouns
        self._goal = validate(Goal, task.state, "its 'state'")
        if self._goal.asin not in catalogue.products:
            raise InputError(f"the shop has no product '{self._goal.asin}'. Correct its 'asin'.")
        self._wanted = catalogue.products[self._goal.asin]
        self._found: list[Product] = []
        self._page = 0
        self._item: Product | None = None
        self._reading = False
        self._chosen: dict[str, str] = {}
        self._parts = {"score": 0.0}

    async def begin(self) -> View:
        return _page("")

    async def act(self, action: str) -> View | None:
        if not (parsed := _ACTION.fullmatch(action)):
            return None
        verb, text = parsed[1], parsed[2].strip()
        if verb == "search":
            self._found = self._catalogue.search(text)
            return self._results(0)
        if f"click[{text}]" not in self._view.actions:
            return None
        if text == _HOME:
            self._item = None
            return _page("Search again.")
        return self._on_item(self._item, text) if self._item else self._on_results(text)

    async def walkthrough(self) -> Sequence[str]:
        """Search with the customer's words, or else by title, and buy the product."""
        wanted, size = self._wanted, self.settings.results
        asked = _PRICE_LIMIT.sub("", self.task.turns[0].user)
        for query, reach in ((asked, _PAGES_TRIED * size), (wanted.title, None)):
            if wanted in (found := self._catalogue.search(query)[:reach]):
                clicks = [*[_NEXT] * (found.index(wanted) // size), wanted.asin, *self._picks()]
                return [f"search[{_plain(query)}]", *_clicks([*clicks, _BUY])]
        return []

    async def state(self) -> State:
        return dict(self._parts)

    def _picks(self) -> list[str]:
        if isinstance(asked := self._goal.options, dict):
            return list(asked.values())
        offered = [value for values in self._wanted.options.values() for value in values]
        return [
            max(offered, key=lambda value: SequenceMatcher(None, value, option).ratio())
            for option in asked
            if offered
        ]

    def _on_results(self, text: str) -> View:
        if text in (_NEXT, _BACK):
            return self._results(self._page + (1 if text == _NEXT else -1))
        self._item = next(one for one in self._found if one.asin.lower() == text)
        return self._item_page(self._item)

    def _on_item(self, item: Product, text: str) -> View:
        if text == _BACK:
            return self._item_page(item) if self._reading else self._results(self._page)
        if text in _DETAILS:
            self._reading = True
            details = item.description if text == "description" else " ".join(item.features)
            return _page(details[:_DETAIL_CHARACTERS], [_BACK, _HOME])
        if text == _BUY:
            self._parts = score(item, self._chosen.values(), self._goal, self._wanted, self._nouns)
            return View(self._receipt(), [], is_over=True)
        names = [name for name, values in item.options.items() if text in map(_plain, values)]
        self._chosen[names[-1]] = text
        return View(f"Selected {names[-1]}: {text}", self._view.actions)

    def _results(self, page: int) -> View:
        self._page, self._item, self._chosen = page, None, {}
        size = self.settings.results
        shown = self._found[page * size :][:size]
        lines = [f"[{one.asin.lower()}] {self._title(one)}, {one.price_tag}" for one in shown]
        buttons = [_BACK] * (page > 0) + [_NEXT] * ((page + 1) * size < len(self._found))
        text = "\n".join(lines) or "Nothing found."
        return _page(text, [*buttons, _HOME], [one.asin for one in shown])

    def _item_page(self, item: Product) -> View:
        self._reading = False
        lines = [f"{self._title(item)}, {item.price_tag}"]
        lines += [f"{name}: {_bracketed(values)}" for name, values in item.options.items()]
        values = [value for values in item.options.values() for value in values]
        return _page("\n".join(lines), [_BUY, *_DETAILS, _BACK, _HOME], values)

    def _title(self, product: Product) -> str:
        return " ".join(product.title.split()[: self.settings.title_words])

    def _receipt(self) -> str:
        """Say what was wrong. It follows the last action, so only the skill writer reads it."""
        wrong = [part for part, share in self._parts.items() if share < 1 and part != "score"]
        return f"Bought. Not as asked: {', '.join(wrong)}." if wrong else "Bought, as asked."


def _page(text: str, buttons: Sequence[str] = (), in_text: Sequence[str] = ()) -> View:
    actions = ["search[...]", *_clicks([*in_text, *buttons])]
    return View(f"{text}\n{_bracketed(buttons)}".strip(), actions)


def _clicks(texts: Sequence[str]) -> list[str]:
    return [f"click[{_plain(text)}]" for text in texts]


def _bracketed(texts: Sequence[str]) -> str:
    return " ".join(f"[{_plain(text)}]" for text in texts)


def _plain(text: str) -> str:
    return " ".join(text.lower().split())
