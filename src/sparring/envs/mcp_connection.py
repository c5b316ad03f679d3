"""One connection to an MCP server, and with stdio the server's process."""

import asyncio
import json
from contextlib import AsyncExitStack
from typing import Any

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from sparring.addresses import secret, without
from sparring.chat.schemas import inlined
from sparring.chat.validity import modern
from sparring.envs.settings import EnvSettings
from sparring.errors import InputError, SparringError, describe
from sparring.jsontext import json_or_text, leaves
from sparring.remote.rate_limits import RateLimitedClient
from sparring.types import Call, Fault, Result, State, Tool

STATE_VARIABLE = "SPARRING_STATE"
_MOST_PAGES = 100
_NOT_THE_AGENTS_FAULT = (401, 403, 407, 408, 429)
_LOST = (mcp.ConnectionClosedError, mcp.SessionNotFoundError, mcp.RequestTimeoutError)


class Connection:
    """An MCP client, in an asyncio task of its own: the SDK must enter and exit in one task."""

    def __init__(self, settings: EnvSettings, state: State) -> None:
        self.tools: list[Tool] = []
        self.writes: set[str] = set()
        self.usable = False  # false too while a call is out, since it may never come back
        self._settings = settings
        self._refusal: str | None = None  # the SDK reports any status as a tool's error
        self._key = secret(settings.api_key_env) if settings.api_key_env else None
        self._variables = {name: secret(name) for name in settings.variables}
        self._client: asyncio.Future[mcp.Client] = asyncio.get_running_loop().create_future()
        self._stop = asyncio.Event()
        self.ended = asyncio.create_task(self._live(state))

    async def opened(self) -> None:
        """Wait until the tools are listed."""
        either: list[asyncio.Future[Any]] = [self._client, self.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._client.done():
            setting = "env.url" if self._settings.url else "env.command"
            raise InputError(
                f"the MCP server does not answer ({self.ended.result()}). Check '{setting}'."
            )

    async def call(self, call: Call) -> Result:
        """Call a tool. Raises if the server is gone or refuses, which is not the agent's fault."""
        self.usable, self._refusal = False, None
        try:
            answer = await self._client.result().call_tool(call.name, call.arguments)
            text, fault = _text_of(answer), Fault.TOOL_ERROR if answer.is_error else None
        except _LOST as error:
            raise SparringError(f"the MCP server is gone: {self._blanked(str(error))}") from None
        except mcp.MCPError as error:
            if self._refusal:
                raise SparringError(f"the MCP server answered {self._refusal}") from None
            invalid = error.code == mcp.types.INVALID_PARAMS
            text, fault = error.message, Fault.BAD_ARGUMENTS if invalid else Fault.TOOL_ERROR
        self.usable = not self.ended.done()
        text = self._blanked(text)
        return Result.error(fault, text) if fault else Result(text)

    async def close(self) -> None:
        """Stop the server, and go on stopping it even if the caller gives up waiting."""
        self.usable = False
        if not self._client.done() and not self._stop.is_set():
            self.ended.cancel()
        self._stop.set()
        await asyncio.wait([self.ended])

    async def _live(self, state: State) -> str:
        """Hold the connection until it is closed or fails, and say why it ended."""
        try:
            async with AsyncExitStack() as stack:
                transport = await self._transport(stack, state)
                client = mcp.Client(transport, validate_tool_results=False)
                await self._list_tools(await stack.enter_async_context(client))
                self.usable = True
                self._client.set_result(client)
                await self._stop.wait()
        except Exception as error:
            return self._refusal or self._blanked(describe(error))
        finally:
            self.usable = False
        return "it was closed"

    async def _transport(self, stack: AsyncExitStack, state: State) -> Any:
        settings = self._settings
        if settings.url:
            headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
            hooks = {"response": [self._note_refusal]}
            # The session enforces the timeout. A rate limit must not look like a slow tool.
            http = RateLimitedClient(
                settings.timeout * 0.8, headers=headers, timeout=None, event_hooks=hooks
            )
            await stack.enter_async_context(http)
            return streamable_http_client(
                settings.url, http_client=http, keep_open_on_network_error=True
            )
        command, *arguments = settings.command or []
        variables = self._variables | {STATE_VARIABLE: json.dumps(state)}
        parameters = mcp.StdioServerParameters(
            command=command, args=arguments, env=variables, cwd=settings.directory
        )
        # The process's own standard error: `sys.stderr` may be no file at all.
        errors = stack.enter_context(open(2, "w", closefd=False))  # noqa: SIM115
        return mcp.stdio_client(parameters, errors)

    async def _note_refusal(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            is_refused = response.status_code in _NOT_THE_AGENTS_FAULT or response.is_server_error
            self._refusal = (
                f"{response.status_code} {response.reason_phrase}" if is_refused else None
            )

    async def _list_tools(self, client: mcp.Client) -> None:
        cursor = None
        for _ in range(_MOST_PAGES):
            page = await client.list_tools(cursor=cursor)
            for listed in page.tools:
                schema = modern(inlined(listed.input_schema, listed.input_schema))
                description = (listed.description or "").strip()
                self.tools.append(
                    Tool(name=listed.name, description=description, parameters=schema)
                )
                if not (listed.annotations and listed.annotations.read_only_hint):
                    self.writes.add(listed.name)
            if not (cursor := page.next_cursor):
                return
        raise ValueError(f"its tool list has over {_MOST_PAGES} pages")

    def _blanked(self, text: str) -> str:
        # Short values, such as "1" or "test", are settings and no secrets.
        for key in [self._key, *(value for value in self._variables.values() if len(value) >= 8)]:
            text = without(key, text)
        return text


def _text_of(answer: mcp.types.CallToolResult) -> str:
    """The content, and the structured content unless the text has all of its values."""
    parts = [text for block in answer.content if (text := _block_text(block))]
    if (data := answer.structured_content) is not None:
        shown = [value for part in parts for _, value in leaves(json_or_text(part))] + parts
        if not parts or any(value not in shown for _, value in leaves(data)):
            parts.append(json.dumps(data, ensure_ascii=False))
    return "\n".join(parts)


def _block_text(block: Any) -> str:
    inner = getattr(block, "resource", block)
    if isinstance(text := getattr(inner, "text", None), str):
        return text
    facts = (getattr(inner, key, None) for key in ("name", "uri", "description"))
    return f"[{': '.join(map(str, filter(None, [block.type, *facts])))}]"
