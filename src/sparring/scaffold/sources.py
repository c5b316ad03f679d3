"""Fills a project from Python code, an MCP server, an OpenAPI file or chat logs."""

import inspect
import json
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparring.addresses import is_url, plain_url
from sparring.chat.compact import CompactFormat
from sparring.chat.openai_format import tool_entry
from sparring.envs.env import Env
from sparring.envs.logs import Logged, read_logs
from sparring.envs.openapi_spec import read_spec
from sparring.envs.toolbox import Toolbox
from sparring.errors import InputError, describe
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.settings import RolloutSettings
from sparring.scaffold import shop
from sparring.scaffold.project import Project, split
from sparring.scaffold.starter import starter_tasks
from sparring.training.config_files import read_config
from sparring.training.world import make_referee
from sparring.types import Call, Task, Tool, Turn
from sparring.usercode import load_object, split_reference, within

_READS = re.compile(r"get|list|find|search|look|read|fetch|query|check|show|count|describe", re.I)
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
_CHARACTERS_PER_TOKEN = 2  # few, so that limits derived from it leave room


def from_nothing(project: Project) -> None:
    """A small shop that trains as it is."""
    project.env["tools"] = "tools.py:Shop"
    project.files["tools.py"] = inspect.getsource(shop)
    project.tables["rollout"] = {"max_reply_tokens": 48}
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


def from_logs(project: Project, path: Path) -> None:
    """Conversations become tasks. Without other tools, their results are replayed too."""
    logs = list(read_logs(path).values())
    [(system, _)] = Counter(logged.task.system for logged in logs).most_common(1)
    tasks = [logged.task.model_dump(exclude_defaults=True) for logged in logs]
    if system:
        project.tables["chat"] = {"system": system}
        tasks = [t | {"system": t.get("system", "")} for t in tasks]
        tasks = [{k: v for k, v in t.items() if (k, v) != ("system", system)} for t in tasks]
    if not project.env:
        tools = _tools_in(logs)
        if not tools:
            raise InputError(f"{path} has no tools and no calls. Add --python, --mcp or --openapi.")
        listed = json.dumps(list(map(tool_entry, tools)), indent=2, ensure_ascii=False)
        project.files["tools.json"] = listed + "\n"
        project.env |= {"tools": "tools.json", "results": "replay"}
        project.env["recordings"] = [project.refer_to(path)]
        project.env["writes"] = [tool.name for tool in tools if not _READS.match(tool.name)]
        project.env["stub_writes"] = True
    project.tables["rollout"] = _limits_for(logs)
    project.add_tasks(*split(tasks))
    project.notes.append("Every logged call is now a reference. Delete the tasks that went wrong.")


def example_tasks(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """A line to fill in for each tool."""
    return [
        {
            "prompt": f"A request that needs {tool.name}",
            "state": {},
            "calls": [
                {
                    "name": tool.name,
                    "arguments": dict.fromkeys(tool.parameters.get("required", []), "..."),
                }
            ],
        }
        for tool in tools
    ]


def _has_methods(kind: type) -> bool:
    return any(inspect.isfunction(member) and name[0] != "_" for name, member in vars(kind).items())


def _tools_in(logs: Sequence[Logged]) -> list[Tool]:
    """Those that the logs declare, and for the others what their calls show."""
    tools = {tool.name: tool for logged in logs for tool in logged.tools}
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


def _limits_for(logs: Sequence[Logged]) -> dict[str, int]:
    """Limits that the logged conversations fit."""
    usual, turns = RolloutSettings(), [turn for logged in logs for turn in logged.task.turns]
    replies = [turn.reply or "" for turn in turns]
    replies += [CompactFormat().write([call]) for turn in turns for call in turn.calls or []]
    longest = max(map(len, replies)) // _CHARACTERS_PER_TOKEN
    most_replies = max(len(turn.calls or []) for turn in turns) + 2
    return {
        "max_reply_tokens": max(usual.max_reply_tokens, longest),
        "max_replies_per_turn": max(usual.max_replies_per_turn, most_replies),
    }
