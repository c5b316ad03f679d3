"""The `mcp` environment: a fresh server for each episode, or a kept one that can be reset."""

import asyncio
from collections.abc import Sequence

from sparring.envs.declared import argument_fault
from sparring.envs.env import Env, SharedFactory
from sparring.envs.mcp_connection import Connection
from sparring.envs.settings import EnvSettings
from sparring.errors import InputError, SparringError
from sparring.types import Call, Result, State, Task, Tool

_PROCESSES = 8


class McpServers(SharedFactory):
    """Lends connections to episodes, and sees that every server is stopped in the end."""

    def __init__(self, settings: EnvSettings) -> None:
        if (settings.command is None) == (settings.url is None):
            raise InputError("'env.kind' is 'mcp'. Set either 'env.command' or 'env.url'.")
        self.at_once = _PROCESSES
        self.settings = settings
        self._idle: list[Connection] = []
        self._all: set[Connection] = set()

    def __call__(self, task: Task) -> Env:
        return _McpEnv(task, self)

    def kept(self) -> Connection | None:
        """A connection that an earlier episode left in good order."""
        return self._idle.pop() if self._idle else None

    def fresh(self, state: State) -> Connection:
        """A new connection, and with stdio a new process."""
        connection = Connection(self.settings, {} if self.settings.reset_tool else state)
        self._all.add(connection)
        connection.ended.add_done_callback(lambda _: self._all.discard(connection))
        return connection

    async def take_back(self, connection: Connection) -> None:
        """Keep a connection that can be reset, and end any other."""
        if connection.usable and self.settings.reset_tool:
            self._idle.append(connection)
        else:
            await connection.close()

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in list(self._all)))


class _McpEnv(Env):
    replayable = True

    def __init__(self, task: Task, servers: McpServers) -> None:
        super().__init__(task)
        self._servers = servers
        self._connection = (kept := servers.kept()) or servers.fresh(task.state)
        self._may_be_stale = kept is not None

    async def start(self) -> Sequence[Tool]:
        await self._connection.opened()
        self.writes = frozenset(self._connection.writes)
        return self._connection.tools

    async def call(self, call: Call) -> Result:
        tool = next(tool for tool in self._connection.tools if tool.name == call.name)
        if fault := argument_fault(tool, call):
            return fault
        may_be_stale, self._may_be_stale = self._may_be_stale, False
        try:
            return await self._connection.call(call)
        except SparringError:
            if not may_be_stale:
                raise
        # A kept server died between two episodes, which need not cost the second one.
        await self._connection.close()
        self._connection = self._servers.fresh(self.task.state)
        await self._connection.opened()
        return await self._connection.call(call)

    async def close(self) -> None:
        await self._servers.take_back(self._connection)
