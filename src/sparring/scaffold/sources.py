"""Fills a project from Python code, an MCP server or an OpenAPI file."""

import inspect
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparring.addresses import is_url, plain_url
from sparring.envs.env import Env
from sparring.envs.openapi_spec import read_spec
from sparring.envs.toolbox import Toolbox
from sparring.errors import InputError, describe
from sparring.launch.registry import read_config
from sparring.prepare.task_set import make_episode_runner
from sparring.rollout.loop import BackgroundLoop
from sparring.scaffold import shop
from sparring.scaffold.project import Project
from sparring.scaffold.starter import starter_tasks
from sparring.types import Task, Tool, Turn
from sparring.usercode import load_object, split_reference, within


def from_nothing(project: Project) -> None:
    """Fill the project with the starter shop."""
    project.env["tools"] = "tools.py:Shop"
    project.files["tools.py"] = inspect.getsource(shop)
    project.add_tasks(starter_tasks("train", 48), starter_tasks("test", 48))


def from_python(project: Project, reference: str) -> list[Tool]:
    """Take the tools from the named class, the file's only class, or else its functions."""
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
    relative = project.refer_to(Path(source))
    project.env["kind" if is_env else "tools"] = f"{relative}:{name}" if name else relative
    return [] if is_env else [signature.tool for signature in Toolbox(found).signatures.values()]


def from_mcp(project: Project, server: str, api_key_env: str | None) -> list[Tool]:
    """Take the tools that the server lists, without calling any."""
    if is_url(server):
        address: dict[str, Any] = {"url": server}
        address |= {"api_key_env": api_key_env} if api_key_env else {}
        project.env |= {"kind": "mcp", **address, "sandbox": False}
        project.notes.append("If that server is a sandbox, set 'sandbox' to true in agent.toml.")
    else:
        try:
            address = {"command": shlex.split(server)}
        except ValueError as error:
            raise InputError(f"--mcp: {error}. Give the command that starts the server.") from None
        project.env |= {"kind": "mcp", **address, "directory": project.refer_to(Path.cwd())}
    listing = {"kind": "mcp", **address, "sandbox": True, "stub_writes": True, "tasks": "-"}
    config = read_config({"env": listing}, {})

    async def list_tools() -> tuple[Sequence[Tool], frozenset[str]]:
        env = episode_runner.env_factory(Task(turns=[Turn(user="-", calls=[])]))
        try:
            return await within(episode_runner.timeout, env.start()), env.writes
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the MCP server fails ({describe(error)}). Check --mcp.") from None

    with BackgroundLoop() as loop:
        episode_runner = make_episode_runner(config, loop)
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
    """Take the tools from the file, without sending a request."""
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
    project.notes += [f"Left out: {reason}." for reason in spec.skipped]
    return [operation.tool for operation in spec.operations.values()]


def example_tasks(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """Template tasks: one for each tool, and one each for asking, confirming and declining."""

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
