"""The `bfcl` environment. A task's `state` has a table for each simulator that it involves."""

import decimal
import hashlib
import inspect
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import mpmath

from sparring.envs.bfcl.simulators import MODULES, new_simulator, tools_of
from sparring.envs.env import Env
from sparring.envs.snapshots import public_attributes
from sparring.errors import InputError, suggest
from sparring.types import Call, Fault, Result, State, Task, Tool

LONG_CONTEXT = "long_context"  # the key of `state` that makes the simulators pad their results
# Arithmetic on a huge one of these holds the interpreter, so no timeout could end it.
_COSTLY = ("exponent", "precision", "decimal_places")
_MOST_COSTLY = 10_000
_LONGEST_TEXT = 200
_DEEPEST = 24


class BfclEnv(Env):
    """Dispatches calls to the simulators' methods by name, with no `eval`."""

    replayable = True
    runs_withheld_tools = True

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._simulators: dict[str, Any] = {}
        self._owners: dict[str, Any] = {}

    async def start(self) -> Sequence[Tool]:
        state = self.task.state
        if unknown := sorted(state.keys() - {*MODULES, LONG_CONTEXT}):
            hint = suggest(unknown[0], MODULES)
            raise InputError(f"'state' names the unknown simulator '{unknown[0]}'. {hint}")
        if not (involved := [name for name in MODULES if name in state]):
            raise InputError("'state' names no simulator. Add one, such as \"MathAPI\": {}.")
        for name in involved:
            simulator = self._simulators[name] = new_simulator(name)
            if hasattr(simulator, "_load_scenario"):
                simulator._load_scenario(state[name], long_context=bool(state.get(LONG_CONTEXT)))
            self._owners |= {tool.name: simulator for tool in tools_of(name)}
        return [tool for name in involved for tool in tools_of(name)]

    async def call(self, call: Call) -> Result:
        method = getattr(self._owners[call.name], call.name)
        try:
            inspect.signature(method).bind(**call.arguments)
        except TypeError as error:
            return Result.error(Fault.BAD_ARGUMENTS, f"{error}.")
        for name in _COSTLY:
            with suppress(TypeError, ValueError):
                if abs(int(call.arguments.get(name, 0))) > _MOST_COSTLY:
                    return Result.error(Fault.BAD_ARGUMENTS, f"{name} is over {_MOST_COSTLY}.")
        try:
            # MathAPI sets both precisions for the whole process.
            with decimal.localcontext(), mpmath.workdps(mpmath.mp.dps):
                value = method(**call.arguments)
                text = _result_text(value)
        except Exception as error:
            return Result(f"Error during execution: {error}", Fault.TOOL_ERROR)
        refused = isinstance(value, dict) and "error" in value
        return Result(text, Fault.TOOL_ERROR if refused else None)

    async def state(self) -> State:
        return {name: _comparable(simulator) for name, simulator in self._simulators.items()}

    async def close(self) -> None:
        self._simulators, self._owners = {}, {}


def _result_text(value: object) -> str:
    if isinstance(value, dict):
        with suppress(TypeError, ValueError):
            return json.dumps(value)
    return str(value)


def _comparable(value: Any, inside: tuple[int, ...] = ()) -> Any:
    """JSON that is equal where the official checker finds two values equal."""
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:  # every stored turn holds a state
        return f"{value[:40]}… {hashlib.sha256(value.encode()).hexdigest()[:16]}"
    if isinstance(value, str | int | float | None):
        return value
    if id(value) in inside or len(inside) > _DEEPEST:  # a directory can be copied into itself
        return "…"
    inside = (*inside, id(value))
    if isinstance(value, set):
        return sorted(map(repr, value))
    if isinstance(value, list | tuple):
        return [_comparable(item, inside) for item in value]
    if not isinstance(value, dict):
        value = {k: v for k, v in public_attributes(value).items() if k != "parent"}
    return {
        key if isinstance(key, str) else f"<{key!r}>": _comparable(item, inside)
        for key, item in value.items()
    }
