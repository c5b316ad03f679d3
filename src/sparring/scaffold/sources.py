"""Fills a project from Python code, an MCP server, an OpenAPI file or chat logs."""

import inspect
import json
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Any

from sparring.addresses import is_url, plain_url
from sparring.chat.openai_format import as_entry, tool_entry
from sparring.envs.declared import read_tools
from sparring.envs.env import Env
from sparring.envs.logs import Logged, read_logs
from sparring.envs.openapi_spec import read_spec
from sparring.envs.toolbox import Toolbox
from sparring.errors import InputError, describe
from sparring.rollout.loop import BackgroundLoop
from sparring.scaffold import shop
from sparring.scaffold.project import Project, split
from sparring.scaffold.starter import starter_tasks
from sparring.training.config_files import read_config
from sparring.training.world import make_referee
from sparring.types import Call, Task, Tool, Turn
from sparring.usercode import load_object, split_reference, within

_READS = re.compile(r"get|list|find|search|look|read|fetch|query|check|show|count|describe", re.I)
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
_TOOLS_FILE = "tools.json"


def from_nothing(project: Project) -> None:
    """A small shop that trains as it is."""
    project.env["tools"] = "tools.py:Shop"
    project.files["tools.py"] = inspect.getsource(shop)
    project.add_tasks(starter_tasks("train", 48), starter_tasks("test", 48))


def from_python(project: Project, reference: str) -> list[Tool]:
    """The named class, the file's only class, or else its functions."""
    source, name = split_reference(reference)
    if not source.endswith(".py"):
        raise InputError(f"--python {reference}: name a file, as in tools.py or tools.py:Shop.")
    found = load_object(str(Path(source).absolute()) + (name and f":{name}"), "--python")
    if not name:
        own = {
            k: v
            for k, v in vars(found).items()
            if k[0] != "_" and getattr(v, "__module__", "") == found.__name__
        }
        classes = [k for k, v in own.items() if isinstance(v, type) and _has_methods(v)]
        if len(classes) + any(map(inspect.isfunction, own.values())) > 1 and classes:
            raise InputError(
                f"{source} has several things that could be the tools. Name one, as in "
                f"--python {source}:{classes[0]}, or start the others' names with '_'."
            )
        name, found = (classes[0], own[classes[0]]) if classes else ("", found)
    is_env = isinstance(found, type) and issubclass(found, Env)
    project.env["kind" if is_env else "tools"] = project.refer_to(Path(source)) + (
        name and f":{name}"
    )
    return [] if is_env else [signature.tool for signature in Toolbox(found).signatures.values()]


def from_mcp(project: Project, server: str, api_key_env: str | None) -> list[Tool]:
    """Lists the server's tools, and calls none."""
    if is_url(server):
        reach: dict[str, Any] = {"url": server} | (
            {"api_key_env": api_key_env} if api_key_env else {}
        )
        project.env |= {"kind": "mcp", **reach, "sandbox": False}
        project.notes.append("If that server is a sandbox, set 'sandbox' to true in agent.toml.")
    else:
        try:
            reach = {"command": shlex.split(server)}
        except ValueError as error:
            raise InputError(f"--mcp: {error}. Give the command that starts the server.") from None
        project.env |= {"kind": "mcp", **reach, "directory": project.refer_to(Path.cwd())}
    listing = {"kind": "mcp", **reach, "sandbox": True, "stub_writes": True, "tasks": "-"}
    config = read_config({"env": listing}, {})

    async def list_tools() -> tuple[Sequence[Tool], frozenset[str]]:
        env = referee.env_factory(Task(turns=[Turn(user="-", calls=[])]))
        try:
            return await within(referee.timeout, env.start()), env.writes
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the MCP server fails ({describe(error)}). Check --mcp.") from None

    with BackgroundLoop() as loop:
        referee = make_referee(config, loop)
        tools, writes = loop.submit(list_tools()).result()
    project.env |= {"writes": sorted(writes), "stub_writes": True}
    if len(writes) == len(tools):
        project.notes.append("No tool says that it only reads. Take those that do out of 'writes'.")
    project.notes.append(
        "Each episode gets a new connection, and calls that write are stubbed. If the server has "
        "a tool that resets it, name that in 'reset_tool', which is much quicker."
    )
    return list(tools)


def from_openapi(project: Project, path: Path, api_key_env: str | None) -> list[Tool]:
    """Reads the file, and sends nothing."""
    spec = read_spec(path)
    try:
        url = {"url": plain_url(spec.url or "")}
    except ValueError:
        url = {}
    project.env |= {"kind": "openapi", "tools": project.refer_to(path), **url, "sandbox": False}
    project.env |= {"api_key_env": api_key_env} if api_key_env else {}
    writes = [name for name, operation in spec.operations.items() if operation.writes]
    project.env |= {"writes": writes, "stub_writes": True}
    project.notes.append("In agent.toml, point 'url' at a sandbox and set 'sandbox' to true.")
    if spec.skipped:
        project.notes.append(f"Left out, for taking no JSON or form: {', '.join(spec.skipped)}.")
    return [operation.tool for operation in spec.operations.values()]


def from_logs(project: Project, path: Path, known: Sequence[Tool]) -> None:
    """Conversations become tasks. `known` are the tools of the project's code or server, if any."""
    logs, project.from_logs = list(read_logs(path).values()), True
    [(system, _)] = Counter(logged.task.system for logged in logs).most_common(1)
    if system:
        project.tables["chat"] = {"system": system}
    if not project.env:
        known = _declare_tools(project, path, logs)
        project.env |= {"results": "replay", "recordings": [project.refer_to(path)]}
        project.env["stub_writes"] = True
    if known and "writes" not in project.env:
        project.env["writes"] = [tool.name for tool in known if not _READS.match(tool.name)]
    project.add_tasks(*split([_as_record(logged, system) for logged in logs]))
    project.notes.append("Every logged reply is now a reference. Delete the tasks that went wrong.")


def _declare_tools(project: Project, path: Path, logs: Sequence[Logged]) -> list[Tool]:
    """Give the project a file of schemas. Logs that list no tools may have one beside them."""
    beside, listed = path.with_name(_TOOLS_FILE), [t for logged in logs for t in logged.tools]
    if not listed and beside.is_file():
        listed = read_tools(beside)
        project.notes.append(f"The logs list no tools, so they are those of {beside}.")
    if not (tools := _with_inferred(listed, logs)):
        raise InputError(f"{path} has no tools and no calls. Add --python, --mcp or --openapi.")
    own = project.folder / _TOOLS_FILE
    if not (own.is_file() and read_tools(own) == tools):
        entries = json.dumps(list(map(tool_entry, tools)), indent=2, ensure_ascii=False)
        project.files[_TOOLS_FILE] = entries + "\n"
    project.env["tools"] = _TOOLS_FILE
    return tools


def _as_record(logged: Logged, usual_system: str | None) -> dict[str, Any]:
    """A line of a task file. It needs a system message only where that is not the usual one."""
    system = logged.task.system or ""
    own = [] if system == (usual_system or "") else [{"role": "system", "content": system}]
    said = dropwhile(lambda message: message.role != "user", logged.messages)
    fields = logged.task.model_dump(exclude_defaults=True, exclude={"turns", "system"})
    return fields | {"messages": [*own, *map(as_entry, said)]}


def example_tasks(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """A line to fill in for each tool, and for each kind of turn in which the agent speaks."""

    def acting(tool: Tool) -> dict[str, Any]:
        arguments = dict.fromkeys(tool.parameters.get("required", []), "...")
        calls = [{"name": tool.name, "arguments": arguments}]
        return {"calls": calls, "reply": "What the agent tells the user of the result"}

    def speaking(user: str, reply: str) -> dict[str, Any]:
        return {"user": user, "calls": [], "reply": reply}

    tasks = [{"prompt": f"A request that needs {t.name}", "state": {}} | acting(t) for t in tools]
    for tool in tools[:1]:
        asking = speaking("A request that leaves a value out", "A question for that value")
        confirming = speaking(
            "A request that should be confirmed", "What it would do, as a question"
        )
        for first, answer in ((asking, "The value"), (confirming, "Yes.")):
            tasks.append({"state": {}, "turns": [first, {"user": answer} | acting(tool)]})
    declining = speaking("A request that no tool serves", "That the agent cannot do it")
    return [*tasks, {"state": {}, "turns": [declining]}]


def _has_methods(kind: type) -> bool:
    return any(inspect.isfunction(member) and name[0] != "_" for name, member in vars(kind).items())


def _with_inferred(declared: Sequence[Tool], logs: Sequence[Logged]) -> list[Tool]:
    """The declared tools, and for the others what their calls show."""
    tools = {tool.name: tool for tool in declared}
    calls = [call for logged in logs for turn in logged.task.turns for call in turn.calls or []]
    for name in dict.fromkeys(call.name for call in calls if call.name not in tools):
        tools[name] = _inferred(name, [call for call in calls if call.name == name])
    return list(tools.values())


def _inferred(name: str, calls: Sequence[Call]) -> Tool:
    properties = {}
    for key in dict.fromkeys(key for call in calls for key in call.arguments):
        values = [call.arguments[key] for call in calls if key in call.arguments]
        kinds = sorted(
            {"null" if v is None else _JSON_TYPES.get(type(v), "object") for v in values}
        )
        properties[key] = {"type": kinds[0] if len(kinds) == 1 else kinds}
    required = [key for key in properties if all(key in call.arguments for call in calls)]
    parameters = {"type": "object", "properties": properties, "required": required}
    return Tool(name=name, parameters=parameters)
