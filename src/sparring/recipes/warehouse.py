"""The toolbox of `skills-small`: a warehouse with house rules that nobody wrote down."""

from typing import Literal

Carrier = Literal["van", "air", "rail", "sea", "bike", "post"]
Room = Literal["cellar", "attic", "garage", "shed", "vault", "yard"]
Wrapping = Literal["crate", "bag", "tube", "tin", "foam", "paper"]


class Warehouse:
    """One order. Only a refusal tells the rule for its goods, and there is no second try."""

    def __init__(self, order: int, goods: str, rule: str) -> None:
        self._order, self._goods, self._rule = order, goods, rule
        self.handled: list[str] = []

    def ship(self, order: int, carrier: Carrier) -> str:
        """Send an order."""
        return self._handle(order, carrier, "shipped by")

    def store(self, order: int, room: Room) -> str:
        """Put an order away."""
        return self._handle(order, room, "stored in the")

    def pack(self, order: int, wrapping: Wrapping) -> str:
        """Wrap an order."""
        return self._handle(order, wrapping, "packed in")

    def _handle(self, order: int, choice: str, how: str) -> str:
        if order != self._order:
            raise LookupError("no such order")
        self.handled.append(choice)
        if len(self.handled) > 1:
            raise ValueError("the order is closed")
        if choice != self._rule:
            raise ValueError(f"{self._goods} must be {how} {self._rule}")
        return "ok"
