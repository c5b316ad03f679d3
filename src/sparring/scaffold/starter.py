"""The tasks of the starter project. The wordings are model-written."""

import random
from typing import Any

_NAMES = {
    "train": "Ada Ben Cara Dev Elena Farid Grace Hugo Iris Jonas Kim Leo Maya Noah Olga Paul Rosa "
    "Sam Tara Umar Vera Will Yara Zoe",
    "test": "Aaron Bella Carlos Diana Ethan Fiona George Hana Isaac Jade Kevin Laura",
}
_CITIES = ["Paris", "Lima", "Oslo", "Cairo", "Tokyo", "Rome", "Delhi", "Boston", "Madrid", "Seoul"]
_WORDINGS = [
    ("cancel_order", "Cancel {name}'s order."),
    ("refund_order", "Refund {name}'s order."),
    ("ship_order", "Ship {name}'s order to {city}."),
    ("cancel_order", "{name} no longer wants the order."),
    ("refund_order", "{name} wants the money back."),
    ("ship_order", "Send the order for {name} to {city}."),
]


def starter_tasks(split: str, count: int) -> list[dict[str, Any]]:
    """Requests that need a lookup and then an action. The splits share no customer."""
    rng, tasks = random.Random(split), []
    for index in range(count):
        tool, wording = _WORDINGS[index % len(_WORDINGS)]
        names, numbers = rng.sample(_NAMES[split].split(), 2), rng.sample(range(10, 100), 2)
        city = {"city": rng.choice(_CITIES)} if tool == "ship_order" else {}
        calls = [
            {"name": "find_order", "arguments": {"customer": names[0]}},
            {"name": tool, "arguments": {"order_id": numbers[0]} | city},
        ]
        state = {"orders": dict(sorted(zip(names, numbers, strict=True)))}
        prompt = wording.format(name=names[0], **city)
        tasks.append({"prompt": prompt, "state": state, "calls": calls})
    return tasks
