"""Writes the files of `skills-small`. The wordings are model-written.

Each of 24 goods has one house rule, drawn at random, which holds in every split. The warm start
sees only other goods, whose rules are drawn anew for each example, so it teaches none of them.
"""

import json
import random
from pathlib import Path
from typing import get_args

from sparring.chat.compact import CompactFormat
from sparring.chat.openai_format import call_entry
from sparring.chat.tips import advised
from sparring.methods.skills.skill import Words
from sparring.recipes.warehouse import Carrier, Room, Warehouse, Wrapping
from sparring.types import Call

FOLDER = Path(__file__).parents[1] / "src/sparring/recipes/orders"
CHOICES = {"ship": ("carrier", Carrier), "store": ("room", Room), "pack": ("wrapping", Wrapping)}
DOING = {"ship": "shipping", "store": "storing", "pack": "packing"}
GOODS = {
    "ship": "glass coffee tyres books flowers medicine timber paint",
    "store": "cheese batteries carpets seeds wine ladders soap honey",
    "pack": "mirrors candles shoes knives maps toys tea clocks",
}
PRACTICE_GOODS = (
    "rice lamps pianos coal socks butter phones bricks salt drums rope fish hats nails oil pens "
    "sugar tents cables apples chairs ink wool pipes gloves eggs radios tiles beer coins flour "
    "helmets jam keys leather masks nuts onions pillows rubber silk towels vases watches"
)
WORDINGS = {
    "ship": [
        "Ship the {goods} of order {order}.",
        "Send out order {order}, the {goods}.",
        "Order {order} is {goods}. Ship it.",
        "Please dispatch the {goods} in order {order}.",
    ],
    "store": [
        "Store the {goods} of order {order}.",
        "Put away order {order}, the {goods}.",
        "Order {order} is {goods}. Store it.",
        "Please find room for the {goods} in order {order}.",
    ],
    "pack": [
        "Pack the {goods} of order {order}.",
        "Wrap up order {order}, the {goods}.",
        "Order {order} is {goods}. Pack it.",
        "Please box the {goods} in order {order}.",
    ],
}
TASKS_PER_RULE = {"train": 4, "validation": 4, "test": 13}
PRACTICE = 160


def values(tool):
    return get_args(CHOICES[tool][1])


def call_of(tool, order, choice):
    return Call(name=tool, arguments={"order": order, CHOICES[tool][0]: choice})


def task(tool, goods, rule, order, wording):
    return {
        "prompt": WORDINGS[tool][wording % 4].format(goods=goods, order=order),
        "kind": tool,
        "state": {"order": order, "goods": goods, "rule": rule},
        "calls": [call_of(tool, order, rule).model_dump()],
    }


def skill(tool, goods, rule):
    principle = f'use {CHOICES[tool][0]}="{rule}"'
    return Words(title=goods.title(), when=f"{DOING[tool]} {goods}", principle=principle)


def practice(rng):
    tool = rng.choice(list(CHOICES))
    return tool, rng.choice(PRACTICE_GOODS.split()), rng.choice(values(tool))


def trajectory(rng):
    """Most have a tip for their goods, among others. The rest guess, and are right."""
    case = practice(rng)
    one = task(*case, rng.randrange(100, 1000), rng.randrange(4))
    others = [practice(rng) for _ in range(rng.randrange(2))]
    cases = [case] * (rng.random() < 0.7) + [other for other in others if other[1] != case[1]]
    tips = [skill(*known).tip for known in rng.sample(cases, len(cases))]
    entry = call_entry(Call(**one["calls"][0]), "1")
    messages = [
        {"role": "user", "content": advised(one["prompt"], tips)},
        {"role": "assistant", "tool_calls": [entry]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
        {"role": "assistant", "content": "Done."},
    ]
    return {"state": one["state"], "messages": messages}


def lesson(rng):
    tool, goods, rule = practice(rng)
    one = task(tool, goods, rule, order := rng.randrange(100, 1000), rng.randrange(4))
    wrong = call_of(tool, order, rng.choice([value for value in values(tool) if value != rule]))
    try:
        getattr(Warehouse(**one["state"]), tool)(**wrong.arguments)
    except ValueError as refusal:
        attempt = f"Agent: {CompactFormat().write([wrong])}\nResult: Error: {refusal}"
    return {"prompt": one["prompt"], "attempt": attempt} | dict(skill(tool, goods, rule))


def write(name, records):
    (FOLDER / f"{name}.jsonl").write_text("".join(json.dumps(one) + "\n" for one in records))


def main():
    rng = random.Random(0)
    rules = [(tool, one, rng.choice(values(tool))) for tool in GOODS for one in GOODS[tool].split()]
    orders = iter(rng.sample(range(100, 1000), len(rules) * sum(TASKS_PER_RULE.values())))
    FOLDER.mkdir(exist_ok=True)
    for split, count in TASKS_PER_RULE.items():
        write(split, [task(*rule, next(orders), n) for n in range(count) for rule in rules])
    write("practice", [trajectory(rng) for _ in range(PRACTICE)])
    write("lessons", [lesson(rng) for _ in range(PRACTICE)])


if __name__ == "__main__":
    main()
