"""Runs drafts in the real environment, each time from a clean start."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sparring.envs.env import EnvFactory
from sparring.envs.replay import PreparedTask, prepare_task
from sparring.envs.session import Session, open_session
from sparring.errors import InputError, describe
from sparring.methods.curriculum.traces import Rejected, Trace, calls_of, is_foreseen
from sparring.types import Call, Result, State, Task


@dataclass(frozen=True)
class Executor:
    """Runs calls. It closes each environment at once, since the tools may allow only one."""

    factory: EnvFactory
    timeout: float

    async def run(
        self, task: Task, calls: Sequence[Call], *, despite_failures: bool = False
    ) -> list[Result]:
        """The results of calls in the task's state, up to the first that should not fail."""
        results = []
        async with self._session(task) as session:
            for call in calls:
                results.append((await session.act(call)).result)
                if _breaks(task, call, results[-1]) and not despite_failures:
                    break
        return results

    async def trace(self, task: Task) -> Trace:
        """Run the task's calls, and raise Rejected if one fails that should not."""
        results = []
        async with self._session(task) as session:
            held = await session.state()
            for call in calls_of(task):
                if _breaks(task, call, result := (await session.act(call)).result):
                    raise Rejected("failing_call")
                results.append(result.text)
            return Trace(task, session.tools, results, held)

    async def states(self, task: Task) -> list[State]:
        """The state before the first turn, and after each."""
        async with self._session(task) as session:
            states = [await session.state()]
            for turn in task.turns:
                for call in turn.calls or []:
                    await session.act(call)
                states.append(await session.state())
        return states

    async def prepare(self, task: Task) -> PreparedTask:
        try:
            return await prepare_task(self.factory, task, f"variant '{task.id}'", self.timeout)
        except InputError as error:
            raise Rejected("failing_call", str(error)) from None

    @asynccontextmanager
    async def _session(self, task: Task) -> AsyncIterator[Session]:
        try:
            async with open_session(self.factory, task, self.timeout) as session:
                yield session
        except Rejected:
            raise
        except Exception as error:  # an author's state can break the user's code in any way
            raise Rejected("broken_state", describe(error)) from None


def _breaks(task: Task, call: Call, result: Result) -> bool:
    return result.failed and not is_foreseen(task, call, result)
