"""Writes the task files of `all-small`. The wordings are model-written.

Half of the tasks have one request, and half have two. The splits share no pet or owner.
"""

import json
import random
from pathlib import Path

from write_demo_tasks import NAMES
from write_parcel_tasks import call, deal

FOLDER = Path(__file__).parents[1] / "src/sparring/recipes/pets"
PETS = {
    "train": "Rex Luna Milo Coco Buddy Daisy Rocky Ginger Tiger Pepper Bruno Nala",
    "validation": "Simba Poppy Teddy Shadow Lucky Mocha Ziggy Honey",
    "test": "Bailey Smokey Peanut Willow Duke Cookie Rusty Misty Bandit Olive Thor Maple",
}
WORDINGS = {
    "book_visit": [
        "Book {pet} for the {slot}.",
        "Can the vet see {pet} in the {slot}?",
        "Fit {pet} in tomorrow {slot}.",
    ],
    "cancel_visit": [
        "Cancel the visit for {pet}.",
        "We cannot bring {pet} after all.",
        "Take {pet} off the schedule.",
    ],
    "record_weight": [
        "Record {kilos} kilos for {pet}.",
        "I weighed {pet}: {kilos} kilos.",
        "The scale shows {kilos} for {pet}.",
    ],
    "order_food": [
        "Order {bags} bags for {pet}.",
        "Get {pet} {bags} bags of kibble.",
        "We need {bags} more bags for {pet}.",
    ],
    "change_owner": [
        "Make {owner} the owner of {pet}.",
        "{owner} has adopted {pet}.",
        "Transfer {pet} to {owner}.",
    ],
    "discharge_pet": ["Discharge {pet}.", "Send {pet} home.", "The vet has released {pet}."],
}


def write_task(rng, split, wordings, count):
    names, (owner, new_owner) = (
        rng.sample(PETS[split].split(), 3),
        rng.sample(NAMES[split].split(), 2),
    )
    ids = dict(zip(names, rng.sample(range(10, 100), 3), strict=True))
    pets = {str(ids[name]): {"name": name, "owner": owner, "visit": "noon"} for name in sorted(ids)}
    values = {"slot": rng.choice(["morning", "afternoon", "evening"]), "owner": new_owner}
    values |= {"kilos": rng.randrange(2, 40), "bags": rng.randrange(2, 10)}
    turns, name = [], None
    for _ in range(count):
        (tool, wording), calls, pet = next(wordings), [], "her"
        if name is None or rng.random() < 0.5:
            pet = name = names.pop()
            calls.append(call("find_pet", name=name))
        arguments = {key: value for key, value in values.items() if f"{{{key}}}" in wording}
        calls.append(call(tool, pet_id=ids[name], **arguments))
        turns.append({"user": wording.format(pet=pet, **values), "calls": calls})
    return {"state": {"pets": pets}, "turns": turns}


def requests(rng):
    """The tools in turn, so that no task repeats one, and each tool's wordings dealt like cards."""
    decks = {tool: deal(rng, texts) for tool, texts in WORDINGS.items()}
    return ((tool, next(decks[tool])) for tool in deal(rng, list(WORDINGS)))


def write_split(split, count):
    rng = random.Random(f"clinic {split}")
    wordings = requests(rng)
    return [
        {"id": f"{split}-{index}"} | write_task(rng, split, wordings, 1 + index % 2)
        for index in range(count)
    ]


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for split, count in {"train": 24, "validation": 96, "test": 300}.items():
        lines = (json.dumps(task) + "\n" for task in write_split(split, count))
        (FOLDER / f"{split}.jsonl").write_text("".join(lines))
