"""Fills a project from chat logs."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sparring.chat.openai_format import tool_entry
from sparring.data.logs import Logged, read_logs
from sparring.envs.declared import read_entries, read_tools
from sparring.errors import InputError
from sparring.scaffold.project import Project, split
from sparring.types import Call, Tool

_JSON_TYPES: dict[type, str] = {str: "string", bool: "boolean", int: "integer", float: "number"}
_JSON_TYPES |= {list: "array", type(None): "null"}
_TOOLS_FILE = "tools.json"


def from_logs(project: Project, path: Path) -> None:
    """Add the conversations as tasks, and their tools unless the project has its own."""
    logs, project.from_logs = list(read_logs(path).values()), True
    [(system, _)] = Counter(logged.task.system for logged in logs).most_common(1)
    if system:
        project.tables["chat"] = {"system": system}
    declared = None if project.env else _declare_tools(project, path, logs)
    project.add_tasks(*split([_as_record(logged, system, declared) for logged in logs]))
    project.notes.append("Every logged reply is now a reference. Delete the tasks that went wrong.")


def _declare_tools(project: Project, path: Path, logs: Sequence[Logged]) -> dict[str, Tool]:
    """Give the project a file of schemas. Logs that list no tools may have one beside them."""
    beside = path.with_name(_TOOLS_FILE)
    tools = {tool.name: tool for logged in logs for tool in logged.tools}
    writes = {t.name for logged in logs for t in logged.tools if t.name not in logged.reads}
    if not tools and beside.is_file():
        entries = read_entries(beside)
        tools = {entry.name: entry.tool for entry in entries}
        writes = {entry.name for entry in entries if not entry.only_reads}
        project.notes.append(f"The logs list no tools, so they are those of {beside}.")
    unlisted = defaultdict(list)
    for entry in (entry for logged in logs for entry in logged.log if entry.is_decision):
        for call in (call for call in entry.calls if call.name not in tools):
            unlisted[call.name].append(call)
    tools |= {name: _inferred(name, calls) for name, calls in unlisted.items()}
    if not tools:
        raise InputError(f"{path} has no tools and no calls. Add --python, --mcp or --openapi.")
    own = project.folder / _TOOLS_FILE
    if not (own.is_file() and read_tools(own) == list(tools.values())):
        listed = json.dumps(list(map(tool_entry, tools.values())), indent=2, ensure_ascii=False)
        project.files[_TOOLS_FILE] = listed + "\n"
    project.env |= {"tools": _TOOLS_FILE, "results": "replay", "stub_writes": True}
    project.env["recordings"] = [project.refer_to(path)]
    project.env["writes"] = [name for name in tools if name in writes or name in unlisted]
    return tools


def _as_record(
    logged: Logged, usual_system: str | None, declared: Mapping[str, Tool] | None
) -> dict[str, Any]:
    """A line of a task file. It has a system message and tools only where they are unusual."""
    system = logged.task.system or ""
    own = [] if system == (usual_system or "") else [{"role": "system", "content": system}]
    fields = logged.task.model_dump(exclude_defaults=True, exclude={"turns", "system"})
    if declared and logged.tools and {tool.name: tool for tool in logged.tools} != declared:
        fields["tools"] = list(map(tool_entry, logged.tools))
    return fields | {"messages": [*own, *logged.messages]}


def _inferred(name: str, calls: Sequence[Call]) -> Tool:
    properties = {}
    for key in dict.fromkeys(key for call in calls for key in call.arguments):
        values = [call.arguments[key] for call in calls if key in call.arguments]
        kinds = sorted({_JSON_TYPES.get(type(value), "object") for value in values})
        properties[key] = {"type": kinds[0] if len(kinds) == 1 else kinds}
    required = [key for key in properties if all(key in call.arguments for call in calls)]
    parameters = {"type": "object", "properties": properties, "required": required}
    return Tool(name=name, parameters=parameters)
