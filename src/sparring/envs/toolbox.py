"""The toolbox environment: a class, a module or a list of functions, as tools.

Python cannot stop a thread, so a call that times out is abandoned on its thread.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from sparring.envs.effects import Footprint
from sparring.envs.env import Env, Inspected
from sparring.envs.reach import Place, Reach, only_acknowledges
from sparring.envs.schemas import BadArguments, Signature
from sparring.envs.snapshots import as_text, public_attributes, snapshot
from sparring.errors import InputError, describe
from sparring.types import Call, Fault, Result, State, Task, Tool
from sparring.usercode import Worker

ToolSource = type | ModuleType | Sequence[Callable[..., Any]]
_HOOK = "__snapshot__"


class Toolbox:
    """A factory that reads the tools' signatures once, and builds an environment for each task."""

    def __init__(self, source: ToolSource) -> None:
        if inspect.isfunction(source):
            source = [source]
        self.source = source
        self.signatures = _read_signatures(source)
        if not self.signatures:
            raise InputError("'env.tools' has no tools. Give it a public method or function.")

    def __call__(self, task: Task) -> Env:
        return _ToolboxEnv(task, self)


def _read_signatures(source: object) -> dict[str, Signature]:
    if isinstance(source, type):
        names = [name for base in reversed(source.__mro__) for name in vars(base)]
        members = {n: inspect.getattr_static(source, n) for n in names if not n.startswith("_")}
        return {
            name: Signature(name, getattr(source, name), bound=inspect.isfunction(member))
            for name, member in members.items()
            if inspect.isfunction(member) or isinstance(member, staticmethod | classmethod)
        }
    if isinstance(source, ModuleType):
        return {
            name: Signature(name, member)
            for name, member in public_attributes(source).items()
            if inspect.isfunction(inspect.unwrap(member)) and member.__module__ == source.__name__
        }
    if isinstance(source, Sequence) and all(map(inspect.isroutine, source)):
        return {function.__name__: Signature(function.__name__, function) for function in source}
    raise InputError(
        f"'env.tools' is a {type(source).__name__} object. Give the class itself, a module or a "
        "list of functions, so that each episode can start afresh."
    )


class _ToolboxEnv(Env, Inspected):
    def __init__(self, task: Task, toolbox: Toolbox) -> None:
        super().__init__(task)
        self.replayable = True
        self._toolbox = toolbox
        self._worker = Worker()
        self._owner: Any = None
        self._has_own_loop = False

    async def start(self) -> Sequence[Tool]:
        self._owner = await self._worker.run(self._build)
        tools = [getattr(self._owner, name) for name in self._toolbox.signatures]
        waiting = filter(inspect.iscoroutinefunction, tools)
        self._has_own_loop = not any(Reach(tool).shares_objects for tool in waiting)
        return [signature.tool for signature in self._toolbox.signatures.values()]

    async def call(self, call: Call) -> Result:
        function = getattr(self._owner, call.name)
        signature = self._toolbox.signatures[call.name]
        if isinstance(self._owner, ModuleType):  # its classes are new in every episode
            signature = Signature(call.name, function)
        try:
            job = partial(function, **signature.convert(call.arguments))
            value = await self._worker.run(job, own_loop=self._has_own_loop)
        except BadArguments as error:
            return Result.error(Fault.BAD_ARGUMENTS, str(error))
        except Exception as error:
            # A KeyError's message is only the key, which means little without its type.
            terse = "" if isinstance(error, KeyError) else str(error)
            return Result.error(Fault.TOOL_ERROR, terse or describe(error))
        try:
            return Result(as_text(value))
        except TypeError as error:
            raise InputError(f"the result of '{call.name}': {error}. Return plain data.") from None

    async def state(self) -> State:
        shown = self._shown
        if hook := getattr(self._owner, _HOOK, None):
            given = await self._worker.run(hook, own_loop=self._has_own_loop)
            shown = partial(dict, given if isinstance(given, Mapping) else {"snapshot": given})
        state: State = await self._worker.run(lambda: _as_state(shown()))
        return state

    async def footprint(self, tool: str) -> Footprint:
        found: Footprint = await self._worker.run(partial(self._footprint, tool))
        return found

    async def close(self) -> None:
        self._worker.close()
        self._owner = None

    def _shown(self) -> dict[str, Any]:
        attributes = public_attributes(self._owner)
        if isinstance(self._toolbox.source, type):
            return attributes
        # Other globals are imports, constants and, often enough, credentials.
        named = {*self.task.state, *(k for turn in self.task.turns for k in turn.expect or {})}
        return {name: value for name, value in attributes.items() if name in named}

    def _footprint(self, tool: str) -> Footprint:
        owner, reach = self._owner, Reach(getattr(self._owner, tool))
        hook, holder = getattr(owner, _HOOK, None), owner
        if isinstance(owner, ModuleType):
            holder = vars(owner)
        shown: set[Place] = (
            set(Reach(hook).values) if hook else {(id(holder), name) for name in self._shown()}
        )
        unseen = {place: reach.unseen(place, is_shown=place in shown) for place in reach.values}
        outside = {place for place, parts in unseen.items() if parts is None}
        return Footprint(
            hidden={place: parts for place, parts in unseen.items() if parts},
            # A global text or number is a constant, such as a sender's address.
            consults=not only_acknowledges(getattr(owner, tool))
            and any(
                place in shown or place[0] == id(owner) or not isinstance(value, str | int | float)
                for place, value in reach.values.items()
                if place in shown or unseen[place]
            ),
            escapes=reach.goes_out or not outside <= shown,
            is_live=reach.goes_out or bool(outside),
            is_vouched=hook is not None,
        )

    def _build(self) -> Any:
        source = self._toolbox.source
        if isinstance(source, type):
            return source(**self.task.state)
        if isinstance(source, ModuleType):
            # Running the file again is the only way to keep episodes out of each other's globals.
            module = ModuleType(source.__name__)
            module.__file__, module.__package__ = inspect.getfile(source), source.__package__
            exec(compile(Path(module.__file__).read_bytes(), module.__file__, "exec"), vars(module))
            vars(module).update(self.task.state)
            return module
        if self.task.state:
            raise InputError("a list of functions cannot take a 'state'. Use a class or a module.")
        return SimpleNamespace(**{function.__name__: function for function in source})


def _as_state(values: Mapping[str, Any]) -> State:
    state = {}
    for name, value in values.items():
        try:
            state[str(name)] = snapshot(value)
        except TypeError as error:
            raise InputError(
                f"the attribute '{name}' cannot be compared: {error}. Rename it '_{name}', or "
                f"define {_HOOK}() to return the state as plain data."
            ) from None
    return state
