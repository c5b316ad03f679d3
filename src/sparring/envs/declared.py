"""Tools that are known only by their JSON Schemas."""

from collections.abc import Sequence
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry

from sparring.chat.openai_format import ToolEntry
from sparring.envs.env import Env
from sparring.envs.records import read_records
from sparring.errors import InputError
from sparring.types import Call, Fault, Result, Task, Tool
from sparring.validation import validate


class DeclaredEnv(Env):
    """Tools with no code behind them. Only recordings and stubs can answer their calls."""

    replayable = True

    def __init__(self, tools: Sequence[Tool], task: Task) -> None:
        super().__init__(task)
        self._tools = tools

    async def start(self) -> Sequence[Tool]:
        return self._tools

    async def call(self, call: Call) -> Result:
        raise InputError(f"'{call.name}' has no code. Set 'env.results' to 'replay'.")


def read_tools(path: Path) -> list[Tool]:
    """The tools in a JSON file, as OpenAI's `tools` lists them."""
    return [validate(ToolEntry, record, f"{path}, {at}").tool for at, record in read_records(path)]


def argument_fault(tool: Tool, call: Call) -> Result | None:
    """What is wrong with the call's arguments, if anything."""
    # Small models invent arguments, and a server that ignores them would never say so.
    closed = {"additionalProperties": False} if tool.parameters.get("properties") else {}
    # With a registry of its own, the validator never fetches a reference from the web.
    validator = Draft202012Validator(closed | tool.parameters, registry=Registry())
    if (error := best_match(validator.iter_errors(call.arguments))) is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    return Result.error(Fault.BAD_ARGUMENTS, f"{path}{path and ': '}{error.message:.200}.")
