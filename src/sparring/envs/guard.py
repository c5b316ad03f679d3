"""Wraps tools that reach the outside, to reset, stub, record or replay them."""

import asyncio
from collections.abc import Sequence
from functools import partial

from sparring.envs.declared import argument_fault
from sparring.envs.effects import Footprint
from sparring.envs.env import (
    NOT_SENT,
    Env,
    EnvFactory,
    Inspected,
    Introduced,
    Routed,
    SharedFactory,
    footprint_of,
    only_reads,
    opening_of,
)
from sparring.envs.recordings import Recordings
from sparring.envs.settings import SERVER_KINDS, EnvSettings
from sparring.errors import InputError, SparringError, suggest
from sparring.jsontext import json_or_text
from sparring.types import Call, Fault, Result, State, Task, Tool

_STUBBED = Result("ok")
_UNRECORDED = Result.error(Fault.TOOL_ERROR, "nothing is known for these arguments.")


class Guard(SharedFactory):
    """A factory that wraps another's environments. With `dry`, no live write is sent."""

    def __init__(
        self, inner: EnvFactory, settings: EnvSettings, recordings: Recordings, *, dry: bool
    ) -> None:
        self._inner = inner
        self._wrap = partial(_GuardedEnv, settings=settings, recordings=recordings, dry=dry)
        shares_a_server = settings.url is not None and settings.reset_tool is not None
        usual = inner.at_once if isinstance(inner, SharedFactory) else None
        self.at_once = settings.at_once or (1 if shares_a_server else usual)
        self.least_timeout = inner.least_timeout if isinstance(inner, SharedFactory) else 0.0
        self.semaphore = asyncio.Semaphore(self.at_once) if self.at_once else None

    def __call__(self, task: Task) -> Env:
        return self._wrap(self._inner(task))

    async def close(self) -> None:
        if isinstance(self._inner, SharedFactory):
            await self._inner.close()


class _GuardedEnv(Env, Routed, Introduced, Inspected):
    def __init__(
        self, inner: Env, settings: EnvSettings, recordings: Recordings, dry: bool
    ) -> None:
        super().__init__(inner.task)
        self.runs_withheld_tools = inner.runs_withheld_tools
        self._inner = inner
        self._settings = settings
        self._recordings = recordings
        self._tools: dict[str, Tool] = {}
        self._made: list[Call] = []
        self._dry, self._has_stopped = dry, False
        is_known = isinstance(inner, Inspected) and inner.marks_writes
        self.marks_writes = is_known or settings.writes is not None or settings.kind in SERVER_KINDS
        # Only then does the environment's own state show what the agent did.
        self._all_real = settings.results == "live" and not settings.stub_writes

    async def start(self) -> Sequence[Tool]:
        settings = self._settings
        tools = {tool.name: tool for tool in await self._inner.start()}
        hidden = {"reset_tool": settings.reset_tool, "snapshot_tool": settings.snapshot_tool}
        for key, name in [*hidden.items(), *(("writes", name) for name in settings.writes or [])]:
            if name and name not in tools:
                raise InputError(f"'env.{key}' names no tool in '{name}'. {suggest(name, tools)}")
        self._tools = {name: tool for name, tool in tools.items() if name not in hidden.values()}
        marked = self._inner.writes if settings.writes is None else settings.writes
        self.writes = frozenset(marked).intersection(self._tools)
        self.replayable = self._inner.replayable or settings.results == "replay"
        self.opening = opening_of(self._inner)
        self._check_settings()
        self._recordings.prepare(self.writes)
        if settings.reset_tool and settings.results != "replay":
            await self._use(Call(name=settings.reset_tool, arguments=self.task.state))
        return list(self._tools.values())

    async def next_message(self, reply: str) -> str | None:
        return await self._inner.next_message(reply)

    async def call(self, call: Call) -> Result:
        result = await self._answer(call)
        self._made += [] if result.fault else [call]
        return result

    async def footprint(self, tool: str) -> Footprint | None:
        is_own_state = self._all_real and not self._settings.snapshot_tool
        return await footprint_of(self._inner, tool) if is_own_state else None

    async def route(self) -> list[Call]:
        is_live = self._settings.results != "replay"
        return await self._inner.route() if is_live and isinstance(self._inner, Routed) else []

    async def state(self) -> State:
        """The real state where it can be seen, or else the writes that were asked for."""
        state: State = {}
        if self._all_real and (name := self._settings.snapshot_tool):
            value = json_or_text(await self._use(Call(name=name)))
            state = value if isinstance(value, dict) and value else {"snapshot": value}
        elif self._all_real:
            state = await self._inner.state()
        if state or not self.writes:
            return state
        written = sorted((c for c in self._made if c.name in self.writes), key=lambda c: c.key)
        return {"writes": [call.model_dump() for call in written]}

    async def close(self) -> None:
        await self._inner.close()

    async def _answer(self, call: Call) -> Result:
        results, writing = self._settings.results, call.name in self.writes
        key = (self.task, self._made, call)
        stubbed = writing and self._settings.stub_writes
        if stubbed or results == "replay":
            otherwise = _STUBBED if stubbed else _UNRECORDED
            recorded = self._recordings.find(*key)
            return recorded or argument_fault(self._tools[call.name], call) or otherwise
        if self._dry and (self._has_stopped or await self._is_live(call.name)):
            self._has_stopped = True  # later calls may need what this one would have done
            return argument_fault(self._tools[call.name], call) or NOT_SENT
        if writing or results == "live":
            return await self._inner.call(call)
        async with self._recordings.lock(*key):
            result = self._recordings.find(*key) or await self._inner.call(call)
            if not result.fault:  # a failure may be transient
                self._recordings.add(*key, result)
            return result

    async def _is_live(self, tool: str) -> bool:
        if only_reads(self, tool):
            return False
        footprint = await footprint_of(self._inner, tool)
        return footprint.is_live if footprint else self._settings.kind in SERVER_KINDS

    async def _use(self, call: Call) -> str:
        result = await self._inner.call(call)
        if result.fault:
            raise SparringError(f"'{call.name}' failed with {result.text:.200}")
        return result.text

    def _check_settings(self) -> None:
        settings, is_server = self._settings, self._settings.kind in SERVER_KINDS
        if settings.stub_writes and settings.writes is None and not is_server and not self.writes:
            raise InputError("'env.stub_writes' is on, but no tool is marked. Set 'env.writes'.")
        really_writes = self.writes and not settings.stub_writes and settings.results != "replay"
        if settings.url and really_writes and not settings.reset_tool:
            raise InputError(
                f"'{min(self.writes)}' may change the server that all episodes share. Set "
                "'env.reset_tool' or 'env.stub_writes', or list the real writers in 'env.writes'."
            )
        visible = self._all_real and (settings.snapshot_tool or not is_server)
        if not visible and any(turn.expect for turn in self.task.turns):
            raise InputError(
                "'expect' needs the real state: live results, no stubs and, on a server, "
                "'env.snapshot_tool'. Arrange that, or check 'calls' instead."
            )
