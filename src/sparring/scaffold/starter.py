"""The tasks of the starter project. The wordings are model-written."""

import random
from typing import Any

_NAMES = {
    "train": "Ada Ben Cara Dev Elena Farid Grace Hugo Iris Jonas Kim Leo Maya Noah Olga Paul Rosa "
    "Sam Tara Umar Vera Will Yara Zoe",
    "test": "Aaron Bella Carlos Diana Ethan Fiona George Hana Isaac Jade Kevin Laura",
}
_CITIES = ["Paris", "Lima", "Oslo", "Cairo", "Tokyo", "Rome", "Delhi", "Boston", "Madrid", "Seoul"]
_REQUESTS = {
    "cancel_order": ["Cancel {name}'s order.", "{name} no longer wants the order."],
    "refund_order": ["Refund {name}'s order.", "{name} wants the money back."],
    "ship_order": ["Ship {name}'s order to {city}.", "Send the order for {name} to {city}."],
}
_REPORTS = {
    "cancel_order": "Order {number} is cancelled.",
    "refund_order": "Order {number} is refunded.",
    "ship_order": "Order {number} is on its way to {city}.",
}
_QUESTIONS = ["What is {name}'s order number?", "Which order is {name}'s?"]
_UNSERVED = ["Gift-wrap {name}'s order.", "Give {name} a discount.", "Change {name}'s password."]
Json = dict[str, Any]


def starter_tasks(split: str, count: int) -> list[Json]:
    """Requests to act on, ask about, confirm, answer and decline. The splits share no customer."""
    rng = random.Random(split)
    kinds = ["act", "ask", "confirm", "act", "report", "decline", "act", "recover"]
    return [_task(rng, _NAMES[split].split(), kinds[index % len(kinds)]) for index in range(count)]


def _task(rng: random.Random, known: list[str], kind: str) -> Json:
    name, other, stranger = rng.sample(known, 3)
    number, others = rng.sample(range(20, 100), 2)
    values: Json = {"name": name, "number": number, "city": rng.choice(_CITIES)}
    tool = "refund_order" if kind == "confirm" else rng.choice(["cancel_order", "ship_order"])
    request = rng.choice(_REQUESTS[tool])
    city = {"city": values["city"]} if tool == "ship_order" else {}
    calls = [_find(name), {"name": tool, "arguments": {"order_id": number} | city}]

    def turn(user: str, reply: str, calls: list[Json]) -> Json:
        return {"user": user.format(**values), "calls": calls, "reply": reply.format(**values)}

    def acting(user: str) -> Json:
        return turn(user, _REPORTS[tool], calls)

    turns = [acting(request)]
    if kind == "ask" and city:
        turns = [turn("Ship {name}'s order.", "To which city?", []), acting("To {city}.")]
    elif kind == "ask":
        turns = [turn("Cancel an order.", "Whose order is it?", []), acting("{name}'s.")]
    elif kind == "confirm":
        turns = [turn(request, "Shall I refund {name}'s order?", []), acting("Yes, please.")]
    elif kind == "report":
        turns = [turn(rng.choice(_QUESTIONS), "{name}'s order is number {number}.", calls[:1])]
    elif kind == "decline":
        turns = [turn(rng.choice(_UNSERVED), "Sorry, I have no way to do that.", [])]
    elif kind == "recover":
        apology = f"I found no order for {stranger}. Is it under another name?"
        failing = turn(request.replace("{name}", stranger), apology, [_find(stranger)])
        turns = [failing | {"may_fail": ["find_order"]}, acting("Try {name}.")]
    orders = dict(sorted({name: number, other: others}.items()))
    return {"kind": kind, "state": {"orders": orders}, "turns": turns}


def _find(name: str) -> Json:
    return {"name": "find_order", "arguments": {"customer": name}}
