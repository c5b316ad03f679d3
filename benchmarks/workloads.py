"""The work that both trainers are timed on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import sparring
from sparring.envs.tasks import read_tasks
from sparring.recipes import recipe_files
from sparring.recipes.helpdesk import HelpDesk

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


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


def solved(task, tickets, answered):
    """The reward on both sides: the reference's final state, and a closing reply."""
    desk = HelpDesk(**task.model_copy(deep=True).state)
    for call in task.turns[0].calls:
        getattr(desk, call.name)(**call.arguments)
    return float(answered and tickets == desk.tickets)


@dataclass(frozen=True)
class Workload:
    """One optimiser step. TRL plays one user turn only, so the tasks have one."""

    weights: Path
    task_count: int
    group_size: int
    precision: str
    replies: int = 3
    completion_tokens: int = 192  # replies and tool results together
    learning_rate: float = 1e-5

    @property
    def tasks(self):
        return one_turn_tasks("validation")[: self.task_count]


def one_turn_tasks(split):
    path = recipe_files()["demo"].parent / "demo" / f"{split}.jsonl"
    return [task for task in read_tasks(path).values() if len(task.turns) == 1]
