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
    """Hands connections to episodes, and stops every server at the end."""

    def __init__(self, settings: EnvSettings) -> None:
        if (settings.command is None) == (settings.url is None):
            raise InputError("'env.kind' is 'mcp'. Set either 'env.command' or 'env.url'.")
        self.at_once = _PROCESSES
        self.settings = settings
        self.idle: list[Connection] = []
        self._all: set[Connection] = set()

    def __call__(self, task: Task) -> Env:
        return _McpEnv(task, self)

    def connect(self, state: State) -> Connection:
        """Open a connection. With stdio, that starts a process."""
        connection = Connection(self.settings, {} if self.settings.reset_tool else state)
        self._all.add(connection)
        connection.ended.add_done_callback(lambda _: self._all.discard(connection))
        return connection

    async def release(self, connection: Connection) -> None:
        """Keep a connection for reuse if it can be reset, or else close it."""
        if connection.usable and self.settings.reset_tool:
            self.idle.append(connection)
        else:
            await connection.close()

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in list(self._all)))


class _McpEnv(Env):
    replayable = True

    def __init__(self, task: Task, servers: McpServers) -> None:
        super().__init__(task)
        self._servers = servers
        self._may_be_stale = bool(servers.idle)
        self._connection = servers.idle.pop() if servers.idle else servers.connect(task.state)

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
        self._connection = self._servers.connect(self.task.state)
        await self._connection.opened()
        return await self._connection.call(call)

    async def close(self) -> None:
        await self._servers.release(self._connection)
