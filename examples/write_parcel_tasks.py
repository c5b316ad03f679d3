"""Writes the task files of `curriculum-small`. The wordings are model-written.

Every split comes from the one generator, with names and cities of its own. Wordings are dealt
like cards, so that the 16 training tasks show each of them, in few of its combinations.
"""

import json
import random
from pathlib import Path

from write_demo_tasks import NAMES

FOLDER = Path(__file__).parents[1] / "src/sparring/recipes/parcels"
CITIES = {
    "train": "Paris Rome Berlin Madrid Vienna Prague Lisbon Dublin Oslo Milan Lyon Bern",
    "validation": "Athens Munich Porto Leeds Warsaw Geneva Naples Bergen",
    "test": "London Hamburg Turin Seville Zurich Krakow Glasgow Bristol Antwerp Helsinki Riga Cork",
}
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
# {parcel} is "Ada's parcel" or, for the parcel last spoken of, "it".
WORDINGS = {
    "hold_parcel": ["Hold {parcel}.", "Keep {parcel} at the depot.", "Do not ship {parcel} yet."],
    "expedite_parcel": ["Expedite {parcel}.", "Upgrade {parcel} to express.", "Rush {parcel}."],
    "redirect_parcel": [
        "Redirect {parcel} to {city}.",
        "Send {parcel} to {city} instead.",
        "Ship {parcel} to {city}.",
    ],
    "reschedule_parcel": [
        "Reschedule {parcel} for {day}.",
        "Deliver {parcel} on {day}.",
        "Move {parcel} to {day}.",
    ],
    "insure_parcel": [
        "Insure {parcel} for {euros} euros.",
        "Cover {parcel} for {euros} euros.",
        "Add {euros} euros of insurance to {parcel}.",
    ],
    "assign_driver": [
        "Assign {parcel} to {driver}.",
        "Let {driver} deliver {parcel}.",
        "Put {driver} in charge of {parcel}.",
    ],
}
# A request that lacks a value, the agent's question, and the user's answer.
GAPS = {
    "redirect_parcel": ("Send {parcel} to another city.", "Which city?", "To {city}."),
    "reschedule_parcel": ("Deliver {parcel} on another day.", "Which day?", "On {day}."),
    "insure_parcel": ("Get {parcel} insured.", "For how much?", "For {euros} euros."),
    "assign_driver": ("Assign {parcel} to a driver.", "Which driver?", "To {driver}."),
}


def deal(rng, cards):
    while True:
        yield from rng.sample(cards, len(cards))


def call(tool, **arguments):
    return {"name": tool, "arguments": arguments}


def write_task(rng, names, cities, wordings, gap):
    *recipients, first_driver, second_driver = rng.sample(names, 5)
    ids = dict(zip(recipients, rng.sample(range(100, 1000), 3), strict=True))
    driver_ids = [f"D{number}" for number in rng.sample(range(10, 100), 2)]
    drivers = dict(zip(driver_ids, [first_driver, second_driver], strict=True))
    home, city = rng.sample(cities, 2)
    parcels = {str(ids[name]): {"recipient": name, "city": home} for name in sorted(recipients)}
    values = {"city": city, "day": rng.choice(DAYS), "euros": 5 * rng.randrange(4, 120)}

    requests = [gap] if gap else []
    while len(requests) < 2:
        tool, wording = next(wordings)
        if all(tool != other for other, _ in requests):
            requests.append((tool, wording))
    turns, recipient = [], None
    for tool, wording in rng.sample(requests, len(requests)):
        calls, parcel = [], "it"
        if recipient is None or rng.random() < 1 / 3:
            recipient = recipients.pop()
            calls, parcel = [call("find_parcel", recipient=recipient)], f"{recipient}'s parcel"
        texts = [wording] if isinstance(wording, str) else wording
        arguments = {key: value for key, value in values.items() if f"{{{key}}}" in texts[-1]}
        if tool == "assign_driver":
            calls.append(call("find_driver", name=first_driver))
            arguments["driver_id"] = driver_ids[0]
        calls.append(call(tool, parcel_id=ids[recipient], **arguments))
        *unclear, user = (t.format(parcel=parcel, driver=first_driver, **values) for t in texts)
        turns += [{"user": unclear[0], "calls": [], "reply": unclear[1]}] if unclear else []
        turns.append({"user": user, "calls": calls})
    state = {"parcels": parcels, "drivers": dict(sorted(drivers.items()))}
    return {"kind": "miss_param" if gap else "base", "state": state, "turns": turns}


def write_split(split, count):
    rng = random.Random(f"parcels {split}")
    wordings = deal(rng, [(tool, text) for tool, texts in WORDINGS.items() for text in texts])
    gaps = deal(rng, list(GAPS.items()))
    names, cities = NAMES[split].split(), CITIES[split].split()
    return [
        {"id": f"{split}-{index}"}
        | write_task(rng, names, cities, wordings, next(gaps) if index % 4 == 3 else None)
        for index in range(count)
    ]


if __name__ == "__main__":
    many = write_split("train", 320)
    files = {"train": many[:16], "train-20x": many}
    files |= {"validation": write_split("validation", 96), "test": write_split("test", 320)}
    for name, tasks in files.items():
        (FOLDER / f"{name}.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
