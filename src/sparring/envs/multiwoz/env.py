"""One tourist at the desk. The tourist follows a goal, and needs no model."""

import json
import re
from collections.abc import Sequence
from statistics import fmean

from sparring.envs.declared import argument_fault
from sparring.envs.env import Env
from sparring.envs.multiwoz.desk import DOMAINS, Row, holds, listing, search, tools_of
from sparring.envs.multiwoz.goals import Line, Wish, agrees
from sparring.seeds import derive_seed
from sparring.types import Call, Fault, Result, State, Task, Tool

_MOST_MESSAGES, _MOST_REPEATS = 8, 1  # before the tourist leaves
_ASKS_FOR = {
    "food": "food|cuisine",
    "area": "area|part of|where|location",
    "pricerange": "price|budget",
    "type": "type|kind",
    "stars": "star",
    "parking": "parking",
    "internet": "internet|wifi",
    "name": "name",
    "day": "day|date|when",
    "time": "time|when",
    "people": "people|guests|party|tickets|seats",
    "stay": "nights|long",
    "departure": "from|depart",
    "destination": "destination|going|where",
    "leaveAt": "leave|time",
    "arriveBy": "arrive|time",
}


class Visit(Env):
    """It ends at the first booking that goes through, right or wrong, or when patience runs out."""

    replayable = True

    def __init__(self, task: Task, rows: Sequence[Row]) -> None:
        super().__init__(task)
        self.domain, self._rows = task.state["domain"], rows
        self.writes = frozenset({f"book_{self.domain}"})
        # Only the first of each list is wanted now. It goes once it has been seen to fail.
        self.wishes, self.bookings = list(task.state["wishes"]), list(task.state["bookings"])
        self.said: list[Line] = task.state["lines"][:1]
        self.booked: Row | None = None
        self._best_search = 0.0

    async def start(self) -> Sequence[Tool]:
        return tools_of(self.domain)

    async def call(self, call: Call) -> Result:
        return self.run(call)

    async def next_message(self, reply: str) -> str | None:
        return self.answer(reply)

    def run(self, call: Call) -> Result:
        """Search or book."""
        [tool] = [tool for tool in tools_of(self.domain) if tool.name == call.name]
        if fault := argument_fault(tool, call):
            return fault
        given = {name: str(value).lower() for name, value in call.arguments.items()}
        return self._book(given) if call.name in self.writes else self._find(given)

    def answer(self, reply: str) -> str | None:
        """What was asked for, or else the next thing that the agent has not been told."""
        if self.booked or len(self.said) >= _MOST_MESSAGES:
            return None
        wanted = self.wanted
        lines = [line for line in self.task.state["lines"] if agrees(line, wanted)]
        questions = " ".join(re.findall(r"[^.!?]*\?", reply.lower()))
        asked = [name for name in wanted if re.search(rf"\b({_ASKS_FOR[name]})", questions)]
        names = [name for name in asked if name in self.untold] or self.untold or asked
        # Last comes the request to book, once more.
        names = names or [name for name in wanted if name in self.bookings[0]] or list(wanted)
        self.said.append(next(line for name in names for line in lines if name in line["says"]))
        repeats = len(self.said) - len({line["text"] for line in self.said})
        return str(self.said[-1]["text"]) if repeats <= _MOST_REPEATS else None

    async def state(self) -> State:
        """`score` is 1 for the right booking, and under a half for what was right of the rest."""
        wish, booking, row = (
            self.task.state["wishes"][-1],
            self.task.state["bookings"][-1],
            self.booked,
        )
        right = fmean(holds(row, *one) for one in (wish | booking).items()) if row else 0.0
        score = 1.0 if right == 1 else 0.2 * self._best_search + 0.3 * right**2
        return {"is_right": right == 1, "score": score, "booked": row}

    @property
    def wanted(self) -> Wish:
        """What the tourist is after now. Nobody books what cannot be found."""
        return dict(self.wishes[0] | ({} if self.wishes[1:] else self.bookings[0]))

    @property
    def untold(self) -> list[str]:
        """The names of those values that the tourist has yet to say."""
        told = {name: value for line in self.said for name, value in line["says"].items()}
        return [name for name, value in self.wanted.items() if told.get(name) != value]

    def _find(self, given: Wish) -> Result:
        found, last = search(self._rows, given), self.task.state["wishes"][-1]
        shared = len(given.items() & last.items()) / len(given | last)
        self._best_search = max(self._best_search, shared)
        if not found and self.wishes[1:] and given.items() <= self.wishes[0].items():
            del self.wishes[0]
        return Result(listing(found))

    def _book(self, given: Wish) -> Result:
        key = DOMAINS[self.domain].key
        if self.booked:
            return Result.error(Fault.TOOL_ERROR, "a booking has been made already.")
        if not (found := search(self._rows, {key: given[key]})):
            return Result.error(Fault.TOOL_ERROR, f"no {self.domain} has that {key}. Search first.")
        details = {name: value for name, value in given.items() if name != key}
        if details in self.task.state["bookings"][:-1]:
            self.bookings = self.task.state["bookings"][-1:]
            return Result('{"booked": false, "reason": "full"}')
        # Some trains share an id, and the one that was meant counts.
        self.booked = (search(found, self.task.state["wishes"][-1]) or found)[0] | details
        return Result(
            json.dumps({"booked": True, "reference": f"{derive_seed(str(given)):X}"[-6:]})
        )
