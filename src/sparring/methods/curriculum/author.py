"""What the pipeline asks of whoever writes a variant."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from sparring.methods.curriculum.profile import Profile
from sparring.methods.curriculum.traces import Trace
from sparring.methods.curriculum.values import Value
from sparring.types import Call, Result, State, Task, Turn


@dataclass
class Brief:
    """What to imitate, and what earlier attempts found not to work."""

    seed: Trace
    profile: Profile
    attempt: int = 0
    blocked_tools: set[str] = field(default_factory=set)
    blocked_values: set[str] = field(default_factory=set)


class Author(ABC):
    """Writes one attempt at one variant. Any method may raise Rejected."""

    @abstractmethod
    async def plan(self) -> Task:
        """A draft with its starting state and the tools of each turn."""

    @abstractmethod
    async def fill(self, draft: Task, done: Sequence[Result]) -> Call:
        """The draft's next call with its arguments, given the results of those before it."""

    @abstractmethod
    async def patch(self, draft: Task, call: Call, failure: Result) -> State | None:
        """A starting state in which the call may work, if the author sees one."""

    @abstractmethod
    async def word(self, trace: Trace, *, rewrite: bool) -> Task:
        """The task with what the user says. With `rewrite`, all turns are worded together."""

    @abstractmethod
    async def judge(self, trace: Trace) -> str | None:
        """What is wrong with the wording, if anything. Wrong calls are rejected outright."""

    async def repair(self, trace: Trace, complaint: str) -> Task | None:
        """The task in other words, if the author can find any."""
        return None

    def vouches_for(self, value: Value) -> bool:
        """Whether the wording implies a value that it does not name."""
        return False

    async def withhold(self, turn: Turn, name: str, value: Value) -> tuple[str, str] | None:
        """The request without a value, and the answer that gives it, if the author words them."""
        return None
