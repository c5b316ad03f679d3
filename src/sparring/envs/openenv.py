"""OpenEnv's environments, through its own client. Each episode has a session of its own."""

import asyncio
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import httpx2
import tenacity

from sparring.chat.openai_format import ToolEntry
from sparring.data.tasks import json_lines
from sparring.envs.agent import RowsProvider
from sparring.envs.cache import cached_file
from sparring.envs.declared import argument_fault
from sparring.envs.env import Env, Introduced, SharedFactory
from sparring.envs.settings import EnvSettings
from sparring.envs.toolbox import ToolSource
from sparring.errors import InputError, describe, missing_extra
from sparring.types import Call, Fault, Result, State, Task, Tool

_SEEDS = {"tasks": range(200), "eval_tasks": range(200, 250)}
_MOST_SESSIONS = 32
_UNSHOWN = ("metadata", "reward", "done")  # of an observation; metadata may hold the answer
_TASK_KEYS = ("prompt", "kind")  # the others are for `reset`


class OpenEnvProvider(RowsProvider):
    """A task's keys are the arguments of `reset`. Without a file, the tasks are seeds."""

    is_sandbox = True
    own_keys = frozenset({"url"})
    cannot_vary = "only the server knows what its tasks mean"
    usual_words = "Use the tools to complete the task."
    defaults = {"rollout.max_replies_per_turn": 16, "train.cut_short": False}

    def task_files(self) -> dict[str, Path]:
        seeds = {} if self.settings.tasks else _SEEDS
        rows = {name: json_lines({"seed": seed} for seed in own) for name, own in seeds.items()}
        files = {name: cached_file("openenv", name, text) for name, text in rows.items()}
        return files | self.settings.files

    def open(self, tools: ToolSource | None) -> "OpenEnvServer":
        self.refuse_tools(tools)
        if not self.settings.url:
            raise InputError("'env.url' is missing. Start the OpenEnv server, and give its URL.")
        if find_spec("openenv") is None:
            raise missing_extra("An OpenEnv environment", "openenv")
        return OpenEnvServer(self.settings, self.settings.url.rstrip("/"))


class OpenEnvServer(SharedFactory):
    """Finds out what a server's actions are, and how many sessions it allows."""

    def __init__(self, settings: EnvSettings, url: str) -> None:
        self.settings, self._url = settings, url
        try:
            schemas = httpx2.get(f"{url}/schema", timeout=settings.timeout).raise_for_status()
            self.action: dict[str, Any] = schemas.json()["action"]
            self.at_once = settings.at_once or self._count_sessions()
        except (httpx2.HTTPError, OSError, RuntimeError, ValueError, KeyError) as error:
            raise InputError(
                f"cannot use {url} ({describe(error):.200}). Check that an OpenEnv server is there."
            ) from None
        self.semaphore = asyncio.Semaphore(self.at_once)

    def __call__(self, task: Task) -> Env:
        return OpenEnvSession(task, self)

    async def close(self) -> None:
        """Each session closes its own connection."""

    def client(self) -> Any:
        from openenv.core.generic_client import GenericEnvClient

        return GenericEnvClient(self._url, message_timeout_s=self.settings.timeout)

    def _count_sessions(self) -> int:
        """Most servers allow one, and none says so before it refuses the next."""

        async def count() -> int:
            clients: list[Any] = []
            try:
                while len(clients) < _MOST_SESSIONS:
                    clients.append(self.client())
                    await clients[-1].state()
            except Exception:
                return max(1, len(clients) - 1)
            finally:
                await asyncio.gather(*(client.close() for client in clients))
            return _MOST_SESSIONS

        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread runs a loop already
            return thread.submit(asyncio.run, count()).result()


class OpenEnvSession(Env, Introduced):
    """The tools are those that an MCP environment lists, or else `act`, which takes an action."""

    def __init__(self, task: Task, server: OpenEnvServer) -> None:
        super().__init__(task)
        self._server, self._client = server, server.client()
        self._is_mcp = "tool_name" in server.action.get("properties", {})
        self._return, self._is_done = 0.0, False

    async def start(self) -> Sequence[Tool]:
        self.opening = _shown((await self._reset()).observation)
        if self._is_mcp:
            listed = (await self._client.step({"type": "list_tools"})).observation["tools"]
            tools = [ToolEntry.model_validate(entry).tool for entry in listed]
        else:
            tools = [_act(self._server.action)]
        self._tools = {tool.name: tool for tool in tools}
        return tools

    async def call(self, call: Call) -> Result:
        if fault := argument_fault(self._tools[call.name], call):
            return fault
        named = {"type": "call_tool", "tool_name": call.name, "arguments": call.arguments}
        try:
            step = await self._client.step(named if self._is_mcp else call.arguments)
        except RuntimeError as error:
            if "VALIDATION_ERROR" not in str(error):
                raise
            return Result.error(Fault.BAD_ARGUMENTS, "that is no valid action.")
        self._return, self._is_done = self._return + (step.reward or 0.0), step.done
        if not self._is_mcp:
            return Result(_shown(step.observation), final=step.done)
        if refused := step.observation.get("error"):
            return Result(f"Error: {refused['message']}", Fault.TOOL_ERROR, final=step.done)
        return Result(_text_of(step.observation["result"]), final=step.done)

    async def state(self) -> State:
        """An unfinished game earns nothing, or giving up would beat paying for each step."""
        worst, best = self._server.settings.returns
        share = min(max(round((self._return - worst) / (best - worst), 9), 0.0), 1.0)
        return {"return": self._return, "reward": share * (self._is_done or self._is_mcp)}

    async def close(self) -> None:
        with suppress(Exception):
            await self._client.close()

    # The server frees a session a moment after its client has left, and says so in two ways.
    @tenacity.retry(
        retry=tenacity.retry_if_exception_message(match=r".*(CAPACITY_REACHED|received 1000)"),
        wait=tenacity.wait_exponential(0.02, max=1),
        stop=tenacity.stop_after_attempt(10),
        reraise=True,
    )
    async def _reset(self) -> Any:
        await self.close()
        self._client = self._server.client()
        given = {key: value for key, value in self.task.state.items() if key not in _TASK_KEYS}
        return await self._client.reset(**given)


def _act(action: dict[str, Any]) -> Tool:
    fields = {key: one for key, one in action.get("properties", {}).items() if key != "metadata"}
    description = " ".join(action.get("description", "Take an action.").split())
    schema = {key: one for key, one in action.items() if key not in ("title", "description")}
    return Tool(name="act", description=description, parameters=schema | {"properties": fields})


def _shown(observation: dict[str, Any]) -> str:
    shown = {k: v for k, v in observation.items() if k not in _UNSHOWN and v not in (None, "")}
    return json.dumps(shown, ensure_ascii=False) if shown else ""


def _text_of(result: Any) -> str:
    """An MCP result's text, without the copies of it in other forms."""
    if isinstance(result, dict) and isinstance(result.get("content"), list):
        return "\n".join(part.get("text", "") for part in result["content"])
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
