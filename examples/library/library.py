"""A lending library's front desk, as a toolbox."""


class Library:
    """Books by number, with who has them and who is waiting."""

    def __init__(self, books: dict[str, dict]):
        self.books = books

    def search_catalog(self, title: str) -> int:
        """Get the number of a book."""
        for number, book in self.books.items():
            if book["title"].lower() == title.lower():
                return int(number)
        raise LookupError("no such title")

    def lend_book(self, number: int, member: str) -> str:
        """Lend a book to a member."""
        self._book(number)["borrower"] = member
        return "lent"

    def return_book(self, number: int) -> str:
        """Put a book back on the shelf."""
        self._book(number)["borrower"] = None
        return "returned"

    def renew_loan(self, number: int, days: int) -> str:
        """Extend a loan."""
        self._book(number)["days_left"] += days
        return "renewed"

    async def report_lost(self, number: int) -> str:
        """Record that a book is lost."""
        self._book(number)["lost"] = True
        return "recorded"

    def _book(self, number: int) -> dict:
        if str(number) not in self.books:
            raise LookupError("no such book")
        return self.books[str(number)]
