"""Runs drafts in the real environment, each time from a clean start."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sparring.envs.env import EnvFactory
from sparring.envs.replay import ReadyTask, prepare_task
from sparring.envs.session import Session, open_session
from sparring.errors import InputError, describe
from sparring.methods.curriculum.traces import Rejected, Trace, calls_of, failed
from sparring.types import Call, Result, State, Task


@dataclass(frozen=True)
class Bench:
    """No environment stays open while an author thinks: it may be the only one there is."""

    factory: EnvFactory
    timeout: float

    async def run(
        self, task: Task, calls: Sequence[Call], *, despite_failures: bool = False
    ) -> list[Result]:
        """The results of calls in the task's state, up to the first that fails."""
        results = []
        async with self._session(task) as session:
            for call in calls:
                results.append((await session.act(call)).result)
                if failed(results[-1]) and not despite_failures:
                    break
        return results

    async def trace(self, task: Task) -> Trace:
        """The task with the results of its calls, which must all work."""
        results = []
        async with self._session(task) as session:
            for call in calls_of(task):
                if failed(result := (await session.act(call)).result):
                    raise Rejected("failing_call")
                results.append(result.text)
            return Trace(task, session.tools, results)

    async def states(self, task: Task) -> list[State]:
        """The state before the first turn, and after each."""
        async with self._session(task) as session:
            states = [await session.state()]
            for turn in task.turns:
                for call in turn.calls or []:
                    await session.act(call)
                states.append(await session.state())
        return states

    async def ready(self, task: Task) -> ReadyTask:
        """The task as training will load it."""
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
