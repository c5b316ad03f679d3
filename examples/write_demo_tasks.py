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
REPORTS = {
    "close_ticket": "Ticket {number} is closed.",
    "refund_ticket": "Ticket {number} is refunded.",
    "assign_ticket": "Ticket {number} is now with {agent}.",
    "set_priority": "Ticket {number} has {priority} priority.",
}
QUESTIONS = ["What is the number of {ticket}?", "Look up {ticket}."]
UNSERVED = ["Translate {ticket}.", "Print {ticket}.", "Merge {ticket} with an older one."]
# Refunds are always confirmed first, and nothing else is.
KINDS = ["act", "act", "ask", "confirm", "report", "two_requests", "decline", "recover"]


def write_task(rng, names, wordings, index):
    *customers, agent, stranger = rng.sample(names, 5)
    numbers = rng.sample(range(20, 100), len(customers))
    tickets = {
        str(number): {"customer": customer, "status": "open", "priority": "normal"}
        for number, customer in sorted(zip(numbers, customers, strict=True))
    }
    values = {"agent": agent, "priority": rng.choice(["low", "high"]), "number": numbers[0]}
    theirs, kind = f"{customers[0]}'s ticket", KINDS[index % len(KINDS)]
    tool, other = rng.sample(["close_ticket", "assign_ticket", "set_priority"], 2)

    def find(customer=customers[0]):
        return [{"name": "find_ticket", "arguments": {"customer": customer}}]

    def request(tool, ticket):
        return rng.choice(wordings[tool]).format(ticket=ticket, **values)

    def speaks(user, reply, calls=()):
        return {"user": user, "calls": list(calls), "reply": reply}

    def acts(user, tool, first):
        own = {key: values[key] for key in ("agent", "priority") if f"{{{key}}}" in REPORTS[tool]}
        call = {"name": tool, "arguments": {"ticket_id": numbers[0]} | own}
        return speaks(user, REPORTS[tool].format(**values), [*first, call])

    turns = [acts(request(tool, theirs), tool, find())]
    if kind == "two_requests":
        turns.append(acts(request(other, "it"), other, []))
    elif kind == "ask":
        asking = speaks(request(tool, "a ticket"), "Whose ticket is it?")
        turns = [asking, acts(f"{customers[0]}'s.", tool, find())]
    elif kind == "confirm":
        asking = speaks(request("refund_ticket", theirs), f"Shall I refund {theirs}?")
        turns = [asking, acts(rng.choice(["Yes.", "Go ahead."]), "refund_ticket", find())]
    elif kind == "report":
        question = rng.choice(QUESTIONS).format(ticket=theirs)
        turns = [speaks(question, f"It is ticket {numbers[0]}.", find())]
    elif kind == "decline":
        turns = [speaks(rng.choice(UNSERVED).format(ticket=theirs), "Sorry, I cannot do that.")]
    elif kind == "recover":
        apology = f"{stranger} has no ticket. Is it under another name?"
        failing = speaks(request(tool, f"{stranger}'s ticket"), apology, find(stranger))
        turns = [
            failing | {"may_fail": ["find_ticket"]},
            acts(f"Try {customers[0]}.", tool, find()),
        ]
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
