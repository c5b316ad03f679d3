"""Runs calls in an environment, with a timeout and only for the tools on offer."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Self

from sparring.envs.effects import Effect, Footprint, effect_of
from sparring.envs.env import Env, EnvFactory, SharedFactory, footprint_of, only_reads, opening_of
from sparring.errors import InputError, suggest
from sparring.types import Action, Call, Fault, Result, State, Task, Tool, listed_tools
from sparring.usercode import Overdue, within


@dataclass(frozen=True)
class Session:
    """A started environment, with the tools that its task offers."""

    env: Env
    task: Task
    tools: Sequence[Tool]
    timeout: float

    @property
    def opening(self) -> str:
        return opening_of(self.env)

    async def act(self, call: Call) -> Action:
        """Try a call. The agent's mistakes and slow tools come back as results."""
        if all(tool.name != call.name for tool in self.tools):
            return Action(call, Result.error(Fault.UNKNOWN_TOOL, f"no tool is named {call.name}."))
        try:
            # A copy, so that a tool that keeps or edits its arguments cannot alter the task.
            result = await within(self.timeout, self.env.call(call.model_copy(deep=True)))
        except Overdue as error:
            result = Result.error(Fault.TIMEOUT, f"{error}.")
        # Lone surrogates, as in undecodable file names, can be neither tokenised nor stored.
        return Action(call, replace(result, text=result.text.encode(errors="replace").decode()))

    async def watch(self, call: Call) -> tuple[Action, Effect]:
        """Run a call as `act` does, and classify its effect."""
        if only_reads(self.env, call.name) or all(tool.name != call.name for tool in self.tools):
            return await self.act(call), Effect.NONE
        before, action = await self._look(call.name), await self.act(call)
        if action.result.fault:
            return action, Effect.NONE
        after = await self._look(call.name)
        return action, effect_of(call, before, after, writes=call.name in self.env.writes)

    async def state(self) -> State:
        return await within(self.timeout, self.env.state())

    def in_turn(self, turn: int) -> Self:
        """A copy of the session without the tools that are withheld in this turn."""
        if self.env.runs_withheld_tools:
            return self
        return replace(self, tools=listed_tools(self.tools, self.task, turn))

    async def _look(self, tool: str) -> tuple[State, Footprint]:
        state = await self.state()
        footprint = await within(self.timeout, footprint_of(self.env, tool))
        return state, footprint or Footprint(consults=bool(state))


@asynccontextmanager
async def open_session(factory: EnvFactory, task: Task, timeout: float) -> AsyncIterator[Session]:
    """Build and start a fresh environment for `task`, and close it afterwards."""
    semaphore = factory.semaphore if isinstance(factory, SharedFactory) else None
    async with semaphore or nullcontext():
        env = factory(task.model_copy(deep=True))
        try:
            tools = list(await within(timeout, env.start()))
            _require_known("tools", task.tools, tools)
            offered = [tool for tool in tools if task.tools is None or tool.name in task.tools]
            for turn in task.turns:
                _require_known("new_tools", turn.new_tools, offered)
            yield Session(env, task, offered, timeout)
        finally:
            with suppress(Overdue):
                await within(timeout, env.close())


def _require_known(key: str, listed: list[str] | None, tools: Sequence[Tool]) -> None:
    names = [tool.name for tool in tools]
    for name in listed or []:
        if name not in names:
            raise InputError(f"'{key}' lists the unknown tool '{name}'. {suggest(name, names)}")
