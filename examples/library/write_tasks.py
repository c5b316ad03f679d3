"""Writes this example's tasks. Wordings are model-written; no title or member crosses splits."""

import json
import random
from pathlib import Path

SPLITS = {
    "train": (
        64,
        "Dune,Emma,Ulysses,Beloved,Moby Dick,Jane Eyre,The Hobbit,Dracula,Hamlet,Walden,"
        "Little Women,The Trial,Persuasion,Animal Farm,Ivanhoe,The Road,Middlemarch,Heidi",
        "Ana,Boris,Clara,Daniel,Eva,Frank,Greta,Hassan,Ines,Jack,Kate,Luis",
    ),
    "validation": (
        48,
        "Macbeth,Rebecca,The Stranger,Oliver Twist,Solaris,Peter Pan,Matilda,The Odyssey",
        "Mona,Nils,Olive,Pablo,Rita,Sean",
    ),
    "test": (
        112,
        "Frankenstein,Othello,The Iliad,Great Expectations,Candide,Treasure Island,Foundation,"
        "The Plague,Kidnapped,Black Beauty,Atonement,Lord Jim,Faust,The Tempest",
        "Tom,Ursula,Vince,Wanda,Xavier,Yuki,Zack,Amir,Beth,Colin",
    ),
}
# {book} is a title in quotes or, in a second turn, "it".
WORDINGS = {
    "lend_book": ["Lend {book} to {member}.", "{member} wants to borrow {book}."],
    "return_book": ["Return {book}.", "I am bringing {book} back."],
    "renew_loan": ["Renew {book} for {days} days.", "I need {book} for {days} more days."],
    "report_lost": ["Report {book} as lost.", "I have lost {book}."],
}


def write_task(rng, titles, members, index):
    member, borrower = rng.sample(members, 2)
    shelf = list(zip(rng.sample(range(100, 1000), 3), rng.sample(titles, 3), strict=True))
    number, title = rng.choice(shelf)
    books = {str(n): {"title": t, "borrower": borrower, "days_left": 3} for n, t in shelf}

    def turn(tool, book):
        values = {"member": member, "days": rng.randint(2, 21)}
        wording = rng.choice(WORDINGS[tool])
        arguments = {"number": number} | {k: v for k, v in values.items() if f"{{{k}}}" in wording}
        return {
            "user": wording.format(book=book, **values),
            "calls": [{"name": tool, "arguments": arguments}],
        }

    tool = list(WORDINGS)[index % len(WORDINGS)]
    turns = [turn(tool, f'"{title}"')]
    turns[0]["calls"].insert(0, {"name": "search_catalog", "arguments": {"title": title}})
    follow_up = {"return_book": "lend_book", "lend_book": "renew_loan"}.get(tool)
    if follow_up and rng.random() < 0.4:
        turns.append(turn(follow_up, "it"))
    return {"state": {"books": books}, "turns": turns}


if __name__ == "__main__":
    for split, (count, titles, members) in SPLITS.items():
        rng = random.Random(split)
        tasks = [write_task(rng, titles.split(","), members.split(","), i) for i in range(count)]
        lines = [json.dumps(task) + "\n" for task in tasks]
        (Path(__file__).parent / f"{split}.jsonl").write_text("".join(lines))
