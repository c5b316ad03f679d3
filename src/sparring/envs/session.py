"""Guards an environment: only offered tools are dispatched, and nothing waits forever."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from sparring.envs.env import Env, EnvFactory
from sparring.errors import InputError, suggest
from sparring.types import Action, Call, Fault, Result, State, Task, Tool
from sparring.usercode import Overdue, within


@dataclass(frozen=True)
class Session:
    """A started environment, with the tools that its task offers."""

    env: Env
    tools: Sequence[Tool]
    timeout: float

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
        return Action(call, Result(result.text.encode(errors="replace").decode(), result.fault))

    async def state(self) -> State:
        """The environment's state now."""
        return await within(self.timeout, self.env.state())


@asynccontextmanager
async def open_session(factory: EnvFactory, task: Task, timeout: float) -> AsyncIterator[Session]:
    """Build and start a fresh environment for `task`, and close it afterwards."""
    env = factory(task.model_copy(deep=True))
    try:
        tools = list(await within(timeout, env.start()))
        names = [tool.name for tool in tools]
        for name in task.tools or []:
            if name not in names:
                raise InputError(f"'tools' lists the unknown tool '{name}'. {suggest(name, names)}")
        offered = [tool for tool in tools if task.tools is None or tool.name in task.tools]
        yield Session(env, offered, timeout)
    finally:
        with suppress(Overdue):
            await within(timeout, env.close())
