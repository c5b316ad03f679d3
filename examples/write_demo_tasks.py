"""Writes the demo's task files. The wordings are model-written; names never cross splits."""

import json
import random
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "src/sparring/recipes/demo"
NAMES = {
    "train": "Ada Ben Cara Dev Elena Farid Grace Hugo Iris Jonas Kim Leo Maya Noah Olga Paul "
    "Rosa Sam Tara Umar Vera Will Yara Zoe Alice Bruno Chloe David Emma Felix",
    "validation": "Gina Henry Ivan Julia Karl Lena Marco Nina Oscar Petra Ravi Sofia",
    "test": "Aaron Bella Carlos Diana Ethan Fiona George Hana Isaac Jade Kevin Laura Mateo "
    "Nadia Omar Priya Quinn Ruth Simon Tina Victor Wendy Yusuf Zara",
}
# {ticket} is "Ada's ticket" or, in a second turn, "it".
WORDINGS = {
    "close_ticket": ["Close {ticket}.", "Please close {ticket}.", "Resolve {ticket}."],
    "refund_ticket": [
        "Refund {ticket}.",
        "Please refund {ticket}.",
        "Give the money back on {ticket}.",
    ],
    "assign_ticket": [
        "Assign {ticket} to {agent}.",
        "Give {ticket} to {agent}.",
        "Let {agent} handle {ticket}.",
    ],
    "set_priority": [
        "Set {ticket} to {priority} priority.",
        "Make {ticket} {priority} priority.",
        "Flag {ticket} as {priority} priority.",
    ],
}
NEW_WORDINGS = {
    "close_ticket": ["We can close {ticket} now.", "Wrap up {ticket}, it is resolved."],
    "refund_ticket": ["Issue a refund for {ticket}.", "Could you reimburse {ticket}?"],
    "assign_ticket": ["Hand {ticket} over to {agent}.", "I want {agent} to work on {ticket}."],
    "set_priority": [
        "Change the priority of {ticket} to {priority}.",
        "Treat {ticket} as {priority} priority.",
    ],
}


def write_task(rng, names, wordings, index):
    *customers, agent = rng.sample(names, 4)
    numbers = rng.sample(range(10, 100), len(customers))
    tickets = {
        str(number): {"customer": customer, "status": "open", "priority": "normal"}
        for number, customer in sorted(zip(numbers, customers, strict=True))
    }

    def turn(tool, ticket):
        values = {"agent": agent, "priority": rng.choice(["low", "high"])}
        wording = rng.choice(wordings[tool])
        arguments = {"ticket_id": numbers[0]} | {
            k: v for k, v in values.items() if f"{{{k}}}" in wording
        }
        return {
            "user": wording.format(ticket=ticket, **values),
            "calls": [{"name": tool, "arguments": arguments}],
        }

    tools = list(wordings)
    tool = tools.pop(index % len(tools))
    kind = "two_turns" if index // len(wordings) % 4 == 3 else "one_turn"
    turns = [turn(tool, f"{customers[0]}'s ticket")]
    turns[0]["calls"].insert(0, {"name": "find_ticket", "arguments": {"customer": customers[0]}})
    if kind == "two_turns":
        turns.append(turn(rng.choice(tools), "it"))
    return {"kind": kind, "state": {"tickets": tickets}, "turns": turns}


def write_split(split, names, wordings, count):
    rng = random.Random(split)
    tasks = [
        {"id": f"{split}-{i}"} | write_task(rng, names.split(), wordings, i) for i in range(count)
    ]
    (FOLDER / f"{split}.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))


if __name__ == "__main__":
    write_split("train", NAMES["train"], WORDINGS, 64)
    write_split("validation", NAMES["validation"], WORDINGS, 48)
    write_split("test", NAMES["test"], WORDINGS, 112)
    write_split("reworded", NAMES["test"], NEW_WORDINGS, 48)
