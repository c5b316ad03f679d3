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
REPORTS = {
    "lend_book": "Book {number} is lent to {member}.",
    "return_book": "Book {number} is back on the shelf.",
    "renew_loan": "Book {number} is renewed for {days} days.",
    "report_lost": "Book {number} is recorded as lost.",
}
UNSERVED = ["Buy a second copy of {book}.", "Who wrote {book}?", "Post {book} to my home."]
# A loss is always confirmed first, and nothing else is.
KINDS = ["act", "act", "ask", "confirm", "report", "two_requests", "decline", "recover"]


def write_task(rng, titles, members, index):
    member, borrower = rng.sample(members, 2)
    absent, *held = rng.sample(titles, 4)
    shelf = list(zip(rng.sample(range(100, 1000), 3), held, strict=True))
    number, title = rng.choice(shelf)
    books = {str(n): {"title": t, "borrower": borrower, "days_left": 3} for n, t in shelf}
    values = {"member": member, "days": rng.randint(2, 21), "number": number}
    book, kind = f'"{title}"', KINDS[index % len(KINDS)]
    tool = rng.choice(["lend_book", "return_book", "renew_loan"])

    def search(title=title):
        return [{"name": "search_catalog", "arguments": {"title": title}}]

    def request(tool, book):
        return rng.choice(WORDINGS[tool]).format(book=book, **values)

    def speaks(user, reply, calls=()):
        return {"user": user, "calls": list(calls), "reply": reply}

    def acts(user, tool, first):
        arguments = {k: v for k, v in values.items() if f"{{{k}}}" in REPORTS[tool]}
        call = {"name": tool, "arguments": {"number": number} | arguments}
        return speaks(user, REPORTS[tool].format(**values), [*first, call])

    turns = [acts(request(tool, book), tool, search())]
    if kind == "two_requests":
        other = "renew_loan" if tool == "lend_book" else "lend_book"
        turns.append(acts(request(other, "it"), other, []))
    elif kind == "ask":
        turns = [speaks(request(tool, "a book"), "Which book?"), acts(f"{book}.", tool, search())]
    elif kind == "confirm":
        asking = speaks(request("report_lost", book), f"Shall I record {book} as lost?")
        turns = [asking, acts("Yes.", "report_lost", search())]
    elif kind == "report":
        turns = [speaks(f"What number has {book}?", f"It is book {number}.", search())]
    elif kind == "decline":
        turns = [speaks(rng.choice(UNSERVED).format(book=book), "Sorry, I cannot help with that.")]
    elif kind == "recover":
        apology = f'We have no "{absent}". Did you mean another title?'
        failing = speaks(request(tool, f'"{absent}"'), apology, search(absent))
        turns = [failing | {"may_fail": ["search_catalog"]}, acts(f"Yes, {book}.", tool, search())]
    return {"kind": kind, "state": {"books": books}, "turns": turns}


if __name__ == "__main__":
    for split, (count, titles, members) in SPLITS.items():
        rng = random.Random(split)
        tasks = [write_task(rng, titles.split(","), members.split(","), i) for i in range(count)]
        lines = [json.dumps(task) + "\n" for task in tasks]
        (Path(__file__).parent / f"{split}.jsonl").write_text("".join(lines))
