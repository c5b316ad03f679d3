"""WebShop's published score of a purchase, by part."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib.util import find_spec

from sparring.envs.games.webshop.catalogue import Product
from sparring.envs.games.webshop.goals import Goal
from sparring.envs.search.words import keywords
from sparring.errors import InputError, missing_extra

Nouns = Callable[[str], Sequence[str]]
_ALIKE = 85  # of 100, by token set ratio
_TAGGER = "en_core_web_sm"
# An option counts as the first of these that it holds, even inside a word.
_COLOURS = """
alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown
burgundy camel camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac
copper coral cranberry cream crystal dark denim eggplant elephant espresso fuchsia gold granite
grape graphite grass gray green grey heather indigo ivory ivy khaki lavender lemon leopard light
lilac lime magenta maroon mauve merlot midnight mint mocha multicolor mushroom mustard natural navy
nude olive orange peach pewter pink plum purple rainbow red rose royal rust sand sapphire seashell
silver skull slate steel stone stonewash sunflower tan taupe teal tiger turquoise violet walnut
wheat white wine yellow
""".split()  # noqa: SIM905


def load_nouns(way: str) -> Nouns:
    """Return a function that finds a title's nouns, by spaCy's tagger or by a simple rule."""
    if find_spec("thefuzz") is None or (way == "spacy" and find_spec("spacy") is None):
        raise missing_extra("WebShop", "webshop")
    if way == "words":
        return lambda title: [word for word in keywords(title) if word.isalpha()]
    if find_spec(_TAGGER) is None:
        raise InputError(
            f"WebShop's score needs spaCy's tagger. Run: python -m spacy download {_TAGGER}, or "
            "set 'env.game.nouns' to 'words' for a score close to the published one."
        )
    import spacy

    tag = spacy.load(_TAGGER, exclude=["parser", "ner", "lemmatizer"])
    return cache(lambda title: [w.lower_ for w in tag(title) if w.pos_ in ("NOUN", "PROPN")])


def score(
    bought: Product, chosen: Iterable[str], goal: Goal, wanted: Product, nouns: Nouns
) -> dict[str, float]:
    """The share of attributes, options and price that are right, times the match of the type."""
    attributes = sum(_has(bought, attribute) for attribute in goal.attributes)
    picked = list(map(_as_colour, chosen))
    options = sum(any(_are_alike(one, option) for one in picked) for option in _options_of(goal))
    price, kind = float(bought.price <= goal.most_price), type_match(bought, wanted, nouns)
    asked = len(goal.attributes) + len(goal.options) + 1
    return {
        "score": kind * (attributes + options + price) / asked,
        "attributes": attributes / len(goal.attributes),
        "options": options / len(goal.options) if goal.options else 1.0,
        "price": price,
        "type": kind,
    }


def type_match(bought: Product, wanted: Product, nouns: Nouns) -> float:
    """1 for the right kind of product, falling as the titles share fewer nouns."""
    sought = nouns(wanted.title)
    shared = len(set(sought) & set(nouns(bought.title))) / len(sought) if sought else 0.2
    if shared < 0.1:
        return 0.1 if shared else 0.0
    related = bought.query == wanted.query or len(bought.categories & wanted.categories) >= 2
    return 1.0 if related or shared > 0.2 else 0.5


def _has(product: Product, attribute: str) -> bool:
    texts = (product.title, " ".join(product.features), product.description)
    is_listed = any(_are_alike(own, attribute) for own in product.attributes)
    return is_listed or any(attribute in text.lower() for text in texts)


def _options_of(goal: Goal) -> list[str]:
    if isinstance(goal.options, list):
        return list(map(_as_colour, goal.options))
    # The published scorer compares with the name and the value together.
    return [
        value if value in _COLOURS else f"{name} {value}" for name, value in goal.options.items()
    ]


def _as_colour(option: str) -> str:
    return next((colour for colour in _COLOURS if colour in option), option)


def _are_alike(one: str, other: str) -> bool:
    from thefuzz import fuzz

    return bool(fuzz.token_set_ratio(one, other) > _ALIKE)
