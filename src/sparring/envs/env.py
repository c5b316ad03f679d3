"""The `Env` interface, its optional mixins, and the factories that build environments."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from sparring.envs.effects import Footprint
from sparring.types import Call, Result, State, Task, Tool

NOT_SENT = Result("not sent")  # to a tool that `check` must not run


class Env(ABC):
    """The tools and state of one episode. A new one is built for every episode."""

    replayable: bool = False
    """Whether the same calls on a fresh instance always give the same results, harmlessly."""

    writes: frozenset[str] = frozenset()
    """The tools that change something, if the environment knows. `start` may set it."""

    runs_withheld_tools: bool = False
    """Whether a tool can be called before the turn whose `new_tools` list it."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @abstractmethod
    async def start(self) -> Sequence[Tool]:
        """Set up, and return the tools."""

    @abstractmethod
    async def call(self, call: Call) -> Result:
        """Run one call to one of those tools. Raise only if the environment itself is broken."""

    async def state(self) -> State:
        """A JSON copy of whatever a task may check."""
        return {}

    async def next_message(self, reply: str) -> str | None:
        """To play the user, return the answer to the agent's reply. None ends the turn."""
        return None

    async def close(self) -> None:  # noqa: B027 (optional for subclasses)
        """Release what `start` took."""


class Routed(ABC):
    """Mixin: the environment can supply reference calls for a task that has none."""

    @abstractmethod
    async def route(self) -> list[Call]:
        """Calls for the task's first turn, to be imitated but never required."""


class Inspected:
    """Mixin: the environment knows what its tools read and write."""

    marks_writes = False  # whether a tool that is not in `writes` only reads

    async def footprint(self, tool: str) -> Footprint | None:
        return None


def only_reads(env: Env, tool: str) -> bool:
    """Whether a started environment marks the tool as read-only."""
    is_marked = bool(env.writes) or (isinstance(env, Inspected) and env.marks_writes)
    return is_marked and tool not in env.writes


async def footprint_of(env: Env, tool: str) -> Footprint | None:
    return await env.footprint(tool) if isinstance(env, Inspected) else None


class Introduced:
    """Mixin: the environment shows an observation before the user's first message."""

    opening: str = ""


def opening_of(env: Env) -> str:
    """The first observation. The mixin keeps a user's own `opening` from being taken for it."""
    return env.opening if isinstance(env, Introduced) else ""


EnvFactory = Callable[[Task], Env]


class SharedFactory(ABC):
    """A factory whose environments share something that outlives an episode."""

    at_once: int | None = None  # the most episodes that may be in play
    semaphore: asyncio.Semaphore | None = None  # enforces it, for background replays too
    least_timeout: float = 0.0  # where a call's time includes waiting for what is shared

    @abstractmethod
    def __call__(self, task: Task) -> Env:
        """Build one episode's environment."""

    @abstractmethod
    async def close(self) -> None:
        """Release what is shared."""
