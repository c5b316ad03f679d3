"""Your tools. Public methods are the tools, and public attributes are the state that is checked."""


class Shop:
    def __init__(self, orders: dict[str, int]) -> None:
        # Each episode gets a new Shop, built from its task's "state".
        self.orders = orders
        self.status: dict[int, str] = {}

    def find_order(self, customer: str) -> int:
        """Get a customer's order number."""
        if customer not in self.orders:
            raise LookupError("no such customer")  # the agent sees this
        return self.orders[customer]

    def cancel_order(self, order_id: int) -> str:
        """Cancel an order."""
        return self._set(order_id, "cancelled")

    def refund_order(self, order_id: int) -> str:
        """Refund an order."""
        return self._set(order_id, "refunded")

    def ship_order(self, order_id: int, city: str) -> str:
        """Send an order to a city."""
        return self._set(order_id, f"shipped to {city}")

    def _set(self, order_id: int, status: str) -> str:
        if order_id not in self.orders.values():
            raise LookupError("no such order")
        self.status[order_id] = status
        return status
