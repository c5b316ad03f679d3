"""The interface between the pipeline and a variant's author."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from sparring.methods.curriculum.profile import Profile
from sparring.methods.curriculum.traces import Trace
from sparring.methods.curriculum.values import Value
from sparring.types import Call, Result, State, Task, Turn


@dataclass
class Brief:
    """The seed to imitate, and the tools and values that failed in earlier attempts."""

    seed: Trace
    profile: Profile
    system: str = ""  # the agent's prompt
    attempt: int = 0
    blocked_tools: set[str] = field(default_factory=set)
    blocked_values: set[str] = field(default_factory=set)


class Author(ABC):
    """Writes one attempt at one variant. Any method may raise Rejected."""

    @abstractmethod
    async def plan(self) -> Task:
        """Draft the starting state and each turn's tools."""

    @abstractmethod
    async def fill(self, draft: Task, done: Sequence[Result]) -> Call:
        """Fill in the next call's arguments, given the results so far."""

    @abstractmethod
    async def patch(self, draft: Task, call: Call, failure: Result) -> State | None:
        """Propose a starting state in which the failed call works, or None."""

    @abstractmethod
    async def word(self, trace: Trace, *, rewrite: bool) -> Task:
        """Write the user's messages. With `rewrite`, all turns are worded together."""

    @abstractmethod
    async def judge(self, trace: Trace) -> str | None:
        """Return a complaint about the wording, or None. Wrong calls raise Rejected."""

    async def repair(self, trace: Trace, complaint: str) -> Task | None:
        """Reword the task after a complaint, or return None."""
        return None

    def vouches_for(self, value: Value) -> bool:
        """Whether the wording implies a value that it does not name."""
        return False

    async def withhold(self, turn: Turn, name: str, value: Value) -> tuple[str, str] | None:
        """Return the request without the value and the answer that gives it, or None."""
        return None
