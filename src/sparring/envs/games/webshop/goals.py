"""What customers ask for, made from the annotations as WebShop makes it."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from sparring.envs.games.settings import GameSettings
from sparring.envs.games.text import to_win
from sparring.envs.games.webshop.catalogue import Catalogue, Product, read_catalogue
from sparring.errors import InputError, describe
from sparring.seeds import derive_seed, shuffled
from sparring.types import Task
from sparring.validation import StrictModel

_HELD_OUT, _VALIDATION = 500, 1000  # or an eighth and a quarter of the goals, if that is less
_NO_LIMIT = 1_000_000.0


class Goal(StrictModel):
    """A task's `state`. Synthetic goals have options by name, and human ones only their values."""

    asin: str
    attributes: list[str] = Field(min_length=1)
    options: dict[str, str] | list[str] = []
    most_price: float = _NO_LIMIT


def shop_tasks(settings: GameSettings) -> dict[str, list[Task]]:
    """Every goal, shuffled and split. As published, the splits share their products."""
    catalogue = read_catalogue(settings.data)
    try:
        made = list((_human if settings.goals == "human" else _synthetic)(catalogue))
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{settings.data}: an instruction is not as WebShop publishes them "
            f"({describe(error):.100}). Get the files again."
        ) from None
    if not made:
        raise InputError(f"{settings.data} has no {settings.goals} goals. Change 'env.game.goals'.")
    goals = shuffled(enumerate(made), 0)
    held_out = min(_HELD_OUT, len(goals) // 8)
    training = held_out + min(_VALIDATION, len(goals) // 4)
    splits = {
        "tasks": goals[training:][: settings.tasks],
        "validation_tasks": goals[held_out:training][: settings.held_out],
        "eval_tasks": goals[:held_out][: settings.held_out],
    }
    return {name: [_task(n, *made) for n, made in chosen] for name, chosen in splits.items()}


def _task(number: int, words: str, goal: Goal) -> Task:
    state = goal.model_dump()
    return Task(id=f"goal-{number}", state=state, evidence=[goal.asin], turns=to_win(words))


def _synthetic(catalogue: Catalogue) -> Iterator[tuple[str, Goal]]:
    for asin, product in catalogue.products.items():
        notes = catalogue.annotations.get(asin, {})
        if notes.get("instruction") and notes["instruction_attributes"]:
            names = sorted(product.options)
            for values in itertools.product(*(product.options[name] for name in names)):
                options = dict(zip(names, values, strict=True))
                listed = ", and ".join(f"{name}: {value}" for name, value in options.items())
                words = notes["instruction"] + (f" with {listed}" if listed else "")
                yield _priced(words, product, notes["instruction_attributes"], options)


def _human(catalogue: Catalogue) -> Iterator[tuple[str, Goal]]:
    for asin, instructions in catalogue.read("items_human_ins", dict).items():
        for one in instructions if asin in catalogue.products else []:
            if attributes := one["instruction_attributes"]:
                words, product = one["instruction"].strip("."), catalogue.products[asin]
                yield _priced(words, product, attributes, one["instruction_options"])


def _priced(words: str, product: Product, attributes: list[str], options: Any) -> tuple[str, Goal]:
    """Add a price limit: the higher of two draws from the next four multiples of ten, up to 990."""
    goal = Goal(asin=product.asin, attributes=attributes, options=options)
    if len(tens := [ten for ten in range(10, 1000, 10) if ten > product.price][:4]) < 2:
        return words, goal
    most = float(max(random.Random(derive_seed("limit", product.asin)).sample(tens, 2)))
    priced = goal.model_copy(update={"most_price": most})
    return f"{words}, and price lower than {most:.2f} dollars", priced
