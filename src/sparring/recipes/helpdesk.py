"""The demo's toolbox: a small help desk."""

from typing import Any, Literal


class HelpDesk:
    """Support tickets by number. Each customer has one."""

    def __init__(self, tickets: dict[str, dict[str, Any]]) -> None:
        self.tickets = tickets

    def find_ticket(self, customer: str) -> int:
        """Get a customer's ticket id."""
        for number, ticket in self.tickets.items():
            if ticket["customer"] == customer:
                return int(number)
        raise LookupError("no such customer")

    def close_ticket(self, ticket_id: int) -> str:
        """Close a ticket."""
        self._ticket(ticket_id)["status"] = "closed"
        return "closed"

    def refund_ticket(self, ticket_id: int) -> str:
        """Refund the purchase."""
        self._ticket(ticket_id)["refunded"] = True
        return "refunded"

    def assign_ticket(self, ticket_id: int, agent: str) -> str:
        """Give a ticket to an agent."""
        self._ticket(ticket_id)["agent"] = agent
        return "assigned"

    def set_priority(self, ticket_id: int, priority: Literal["low", "high"]) -> str:
        """Change a ticket's priority."""
        self._ticket(ticket_id)["priority"] = priority
        return "priority set"

    def _ticket(self, ticket_id: int) -> dict[str, Any]:
        if str(ticket_id) not in self.tickets:
            raise LookupError("no such ticket")
        return self.tickets[str(ticket_id)]
