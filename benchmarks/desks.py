"""The demo's help desk in the forms that the workloads need."""

import inspect
import itertools
import random
from typing import Literal

from transformers.utils import get_json_schema

import sparring
from sparring.recipes.helpdesk import HelpDesk

EVENTS = ["called", "wrote in", "left a message", "used the chat", "visited the shop"]
TOPICS = ["a late parcel", "a broken lamp", "the invoice", "a lost password", "the warranty"]
VERBS = ["list", "export", "archive", "count", "restore", "review"]
NOUNS = ["invoices", "parcels", "reports", "surveys", "coupons", "suppliers", "shifts"]


class Desk:
    """The demo's help desk as TRL needs it: a `reset`, and every argument described."""

    def reset(self, task, **_):
        self._task = sparring.Task.model_validate_json(task)
        self._desk = HelpDesk(**self._task.model_copy(deep=True).state)

    def assign_ticket(self, ticket_id: int, agent: str):
        """Give a ticket to an agent.

        Args:
            ticket_id: The ticket.
            agent: The agent's name.
        """
        return self._call("assign_ticket", ticket_id=ticket_id, agent=agent)

    def close_ticket(self, ticket_id: int):
        """Close a ticket.

        Args:
            ticket_id: The ticket.
        """
        return self._call("close_ticket", ticket_id=ticket_id)

    def find_ticket(self, customer: str):
        """Get a customer's ticket id.

        Args:
            customer: The customer's name.
        """
        return self._call("find_ticket", customer=customer)

    def refund_ticket(self, ticket_id: int):
        """Refund the purchase.

        Args:
            ticket_id: The ticket.
        """
        return self._call("refund_ticket", ticket_id=ticket_id)

    def set_priority(self, ticket_id: int, priority: Literal["low", "high"]):
        """Change a ticket's priority.

        Args:
            ticket_id: The ticket.
            priority: The new priority.
        """
        return self._call("set_priority", ticket_id=ticket_id, priority=priority)

    def _call(self, name, **arguments):
        try:
            return str(getattr(self._desk, name)(**arguments))
        except LookupError as error:
            return f"Error: {error}"


class ArchiveDesk(Desk):
    """Each lookup also returns about 300 tokens of notes that no other rollout sees."""

    _lookups = itertools.count()

    def _call(self, name, **arguments):
        result = super()._call(name, **arguments)
        if name != "find_ticket":
            return result
        rng = random.Random(next(self._lookups))
        notes = [
            f"Day {rng.randint(100, 365)}: {rng.choice(EVENTS)} about {rng.choice(TOPICS)}."
            for _ in range(24)
        ]
        return " ".join(notes) + f"\nTicket id: {result}"


class DeskEnv(sparring.Env):
    """`Desk` with the schemas that TRL derives, so that the prompts are the same tokens."""

    replayable = True
    desk_class = Desk

    async def start(self):
        self.desk = self.desk_class()
        self.desk.reset(self.task.model_dump_json())
        methods = inspect.getmembers(self.desk, inspect.ismethod)
        tools = [method for name, method in methods if name[0] != "_" and name != "reset"]
        return [sparring.Tool(**get_json_schema(tool)["function"]) for tool in tools]

    async def call(self, call):
        try:
            return sparring.Result(getattr(self.desk, call.name)(**call.arguments))
        except (TypeError, AttributeError) as error:
            return sparring.Result.error(sparring.Fault.BAD_ARGUMENTS, str(error))

    async def state(self):
        return {number: dict(ticket) for number, ticket in self.desk._desk.tickets.items()}


class ArchiveEnv(DeskEnv):
    desk_class = ArchiveDesk


class CrowdedEnv(DeskEnv):
    """The five tools after 42 that no task needs, which makes a list of about 4,000 tokens."""

    async def start(self):
        month = {"month": {"type": "integer", "description": "The month, from 1 to 12."}}
        idle = [
            sparring.Tool(
                name=f"{verb}_{noun}",
                description=f"{verb.title()} the {noun} of a month.",
                parameters={"type": "object", "properties": month, "required": ["month"]},
            )
            for verb, noun in itertools.product(VERBS, NOUNS)
        ]
        return idle + await super().start()


def solved(task, tickets, answered):
    """The reward on both sides: the reference's final state, and a closing reply."""
    desk = HelpDesk(**task.model_copy(deep=True).state)
    for call in task.turns[0].calls:
        getattr(desk, call.name)(**call.arguments)
    return float(answered and tickets == desk.tickets)
