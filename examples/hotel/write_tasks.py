"""Writes this example's task files. The wordings are model-written; guests never cross splits."""

import json
import random
from pathlib import Path

GUESTS = {
    "train": "Ada Ben Cara Dev Elena Farid Grace Hugo Iris Jonas Kim Leo Maya Noah Olga Paul Rosa",
    "validation": "Gina Henry Ivan Julia Karl Lena Marco Nina Oscar Petra Ravi Sofia",
    "test": "Aaron Bella Carlos Diana Ethan Fiona George Hana Isaac Jade Kevin Laura Mateo Nadia",
}
SIZES = {"train": 60, "validation": 38, "test": 114}
VALUES = {
    "count": range(2, 7),
    "dish": ["soup", "pasta", "salad", "pizza", "rice", "toast"],
    "hour": range(5, 10),
    "degrees": range(17, 25),
    "nights": range(2, 8),
    "place": ["airport", "station", "harbour", "museum", "stadium"],
    "item": ["lamp", "shower", "kettle", "window", "fridge"],
    "percent": range(10, 45, 5),
}
WORDINGS = {
    "get_bill": ["Get {guest}'s bill.", "How much does {guest} owe?"],
    "check_in": ["Check {guest} in.", "{guest} has just arrived."],
    "check_out": ["Check {guest} out.", "{guest} is leaving now."],
    "clean_room": ["Clean {guest}'s room.", "{guest} asks for housekeeping."],
    "send_towels": ["Send {guest} {count} towels.", "{guest} needs {count} more towels."],
    "order_meal": ["Order {dish} for {guest}.", "{guest} would like to eat {dish}."],
    "set_alarm": ["Set {guest}'s alarm for {hour}.", "Wake {guest} at {hour}."],
    "cancel_alarm": ["Cancel {guest}'s alarm.", "{guest} wants to sleep late."],
    "set_temperature": ["Heat {guest}'s room to {degrees}.", "{guest} wants {degrees} degrees."],
    "extend_stay": ["Extend {guest}'s stay by {nights}.", "{guest} stays {nights} more nights."],
    "call_taxi": ["Call {guest} a taxi to the {place}.", "{guest} needs a ride to the {place}."],
    "book_spa": ["Book the spa for {guest}.", "{guest} wants a massage."],
    "lock_door": ["Lock {guest}'s door.", "{guest} left the door open."],
    "replace_key": ["Replace {guest}'s key.", "{guest} has lost the key."],
    "report_fault": ["Report {guest}'s faulty {item}.", "{guest}'s {item} is broken."],
    "collect_laundry": ["Collect {guest}'s laundry.", "{guest} has shirts to be washed."],
    "give_discount": ["Give {guest} a {percent}% discount.", "Take {percent}% off for {guest}."],
    "upgrade_room": ["Upgrade {guest}.", "Move {guest} to a suite."],
    "reserve_parking": ["Reserve parking for {guest}.", "{guest} is coming by car."],
}
UNSERVED = ["And book a flight.", "Now get concert tickets.", "Also hire a bicycle."]


def request(rng, guests, index):
    round_number, place = divmod(index, len(WORDINGS))
    tool = list(WORDINGS)[place]
    wording = WORDINGS[tool][(round_number + place) % 2]
    rooms = dict(zip(rng.sample(guests, 3), rng.sample(range(20, 100), 3), strict=True))
    guest = rng.choice(list(rooms))
    values = {name: rng.choice(VALUES[name]) for name in VALUES if f"{{{name}}}" in wording}
    calls = [
        {"name": "find_room", "arguments": {"guest": guest}},
        {"name": tool, "arguments": {"room": rooms[guest]} | values},
    ]
    said, done = wording.format(guest=guest, **values), f"That is done for room {rooms[guest]}."
    turns = [{"user": said, "calls": calls, "reply": done}]
    if tool == "get_bill":
        turns[0]["reply"] = f"The bill comes to {rooms[guest] + 40} euros."
    elif tool == "check_out":  # which is always confirmed first
        turns = [speaks(said, f"Shall I check {guest} out?"), turns[0] | {"user": "Yes."}]
    elif index % 7 == 3:
        nameless = wording.format(guest="a guest", **values)
        turns = [speaks(nameless[0].upper() + nameless[1:], "Which guest?"), turns[0]]
        turns[1]["user"] = f"{guest}."
    elif index % 7 == 6:
        turns.append(speaks(rng.choice(UNSERVED), "Sorry, I cannot arrange that."))
    return {"state": {"guests": rooms}, "turns": turns}


def speaks(user, reply):
    return {"user": user, "calls": [], "reply": reply}


if __name__ == "__main__":
    for split, size in SIZES.items():
        rng = random.Random(split)
        lines = [json.dumps(request(rng, GUESTS[split].split(), index)) for index in range(size)]
        Path(__file__).with_name(f"{split}.jsonl").write_text("\n".join(lines) + "\n")
