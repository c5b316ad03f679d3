"""A library desk with seven tools, and model-written tasks of every kind for it."""

from datetime import date, timedelta
from typing import Literal

from support.variants import call, task

BOOKS = {
    "B-204": {"title": "The Name of the Rose", "borrower": "M-17", "due": "2025-03-10"},
    "B-311": {"title": "Dune", "borrower": "M-42", "due": "2025-03-21"},
    "B-587": {"title": "Emma", "borrower": None, "due": None},
}
MEMBERS = {"M-17": {"name": "Ada Lund", "fine": 4.5}, "M-42": {"name": "Omar Reyes", "fine": 12.0}}


class Desk:
    def __init__(self, books=BOOKS, members=MEMBERS):
        self.books = {key: dict(book) for key, book in books.items()}
        self.members = {key: dict(member) for key, member in members.items()}
        self.holds = []

    def find_book(self, title: str) -> dict:
        """Look up a book by its title."""
        for key, book in self.books.items():
            if book["title"].lower() == title.lower():
                return {"book_id": key, "due": book["due"]}
        raise LookupError("no such title")

    def find_member(self, name: str) -> dict:
        """Look up a member and what they owe."""
        for key, member in self.members.items():
            if member["name"] == name:
                return {"member_id": key, "fine": member["fine"]}
        raise LookupError("no such member")

    def lend(self, book_id: str, member_id: str) -> str:
        """Lend a book to a member."""
        if self.books[book_id]["borrower"] or not self.members[member_id]:
            raise ValueError("it is on loan")
        self.books[book_id] |= {"borrower": member_id, "due": "2025-04-01"}
        return "lent"

    def take_back(self, book_id: str) -> str:
        """Return a book."""
        self.books[book_id] |= {"borrower": None, "due": None}
        return "returned"

    def renew(self, book_id: str, days: int) -> dict:
        """Extend a loan."""
        book = self.books[book_id]
        book["due"] = str(date.fromisoformat(book["due"]) + timedelta(days))
        return {"due": book["due"]}

    def hold(self, book_id: str, branch: Literal["Central", "North", "Harbour"] = "Central") -> str:
        """Reserve a book for pickup."""
        self.holds.append([self.books[book_id]["title"], branch])
        return "held"

    def pay_fine(self, member_id: str, amount: float) -> dict:
        """Pay towards a member's fine."""
        self.members[member_id]["fine"] -= amount
        return {"owed": self.members[member_id]["fine"]}


def turn(user, reply, *calls, **more):
    return {"user": user, "calls": list(calls), "reply": reply} | more


ROSE, DUNE = (call("find_book", title=BOOKS[key]["title"]) for key in ("B-204", "B-311"))
EMMA, ADA = call("find_book", title="Emma"), call("find_member", name="Ada Lund")
_TURNS = {
    "question": turn("When is The Name of the Rose due back?", "On March 10th.", ROSE),
    "fine": turn("How much does Ada Lund owe?", "She owes $4.50.", ADA, answer="4.5"),
    "renewal": turn(
        "Could I keep Dune for another 14 days?",
        "Dune is now due on April 4.",
        *(DUNE, call("renew", book_id="B-311", days=14)),
    ),
    "payment": turn(
        "Ada Lund is paying $2.50 of her fine.",
        "That leaves $2.00 to pay.",
        *(ADA, call("pay_fine", member_id="M-17", amount=2.5)),
    ),
    "error": turn(
        "Have you got Ulysses?",
        "Sorry, we have no book called Ulysses.",
        call("find_book", title="Ulysses"),
        may_fail=["find_book"],
    ),
    "taken": turn(
        "Lend Dune to Ada Lund.",
        "Sorry, Dune is on loan.",
        *(DUNE, ADA, call("lend", book_id="B-311", member_id="M-17")),
        may_fail=["lend"],
    ),
    "return": turn(
        "I'm bringing back Dune.", "Dune is returned.", DUNE, call("take_back", book_id="B-311")
    ),
    "hold": turn("Put Emma aside for me.", "Emma is held.", EMMA, call("hold", book_id="B-587")),
    "branch": turn(
        "Hold Dune at the Harbour branch, please.",
        "Dune will wait at Harbour.",
        *(DUNE, call("hold", book_id="B-311", branch="Harbour")),
    ),
}
TASKS = {name: task({}, one, name=name) for name, one in _TURNS.items()}
