"""Tools that are known only by their JSON Schemas."""

from collections.abc import Sequence
from pathlib import Path

from sparring.chat.openai_format import ToolEntry
from sparring.chat.validity import first_fault
from sparring.data.records import read_records
from sparring.envs.env import Env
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
    """Read a JSON file in the form of OpenAI's `tools`."""
    return [entry.tool for entry in read_entries(path)]


def read_entries(path: Path) -> list[ToolEntry]:
    """Read a file's tools with their annotations, and refuse repeated names."""
    entries: dict[str, ToolEntry] = {}
    for at, record in read_records(path):
        # Keys are read in lower case.
        entry = validate(
            ToolEntry, record | {"inputSchema": record.get("inputschema")}, f"{path}, {at}"
        )
        if entries.setdefault(entry.name, entry) != entry:
            raise InputError(f"{path}, {at}: a second tool is named '{entry.name}'. Rename it.")
    return list(entries.values())


def argument_fault(tool: Tool, call: Call) -> Result | None:
    """An error result, if the arguments do not fit the tool's schema."""
    if (error := first_fault(tool.parameters, call.arguments)) is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    return Result.error(Fault.BAD_ARGUMENTS, f"{path}{path and ': '}{error.message:.200}.")
