"""Run as a script: an MCP server that lists two tools a page."""

import json
import os
import signal
from pathlib import Path

import anyio
from mcp import MCPError, stdio_server, types
from mcp.server import Server

state = {"total": 0} | json.loads(os.environ.get("SPARRING_STATE", "{}"))
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
NOTHING = {"type": "object", "properties": {}}
SCHEMAS = {"add-up": NUMBER, "reset": {"type": "object"}}
SCHEMAS |= dict.fromkeys(["read", "snapshot", "fail", "refuse", "hang", "die", "token"], NOTHING)


async def list_tools(_, params):
    start = int(params.cursor) if params and params.cursor else 0
    page = [
        types.Tool(
            name=name,
            input_schema=schema,
            annotations=types.ToolAnnotations(read_only_hint=name not in ("add-up", "reset")),
        )
        for name, schema in list(SCHEMAS.items())[start : start + 2]
    ]
    more = start + 2 < len(SCHEMAS)
    return types.ListToolsResult(tools=page, next_cursor=str(start + 2) if more else None)


async def call_tool(_, params):
    name, arguments = params.name, params.arguments or {}
    if name == "add-up":
        state["total"] += arguments["n"]
    elif name == "reset":
        state.update({"total": 0} | arguments)
    elif name == "refuse":
        raise MCPError(types.INVALID_PARAMS, "not today")
    elif name == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.pause()
    elif name == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    texts = {
        "snapshot": json.dumps(state),
        "fail": "it broke",
        "token": os.environ.get("TOKEN", ""),
    }
    content = [types.TextContent(text=texts.get(name, str(state["total"])))]
    return types.CallToolResult(content=content, is_error=name == "fail")


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


server = Server("counter", on_list_tools=list_tools, on_call_tool=call_tool)

if __name__ == "__main__":
    Path(f"{os.getpid()}.pid").touch()
    anyio.run(over_stdio)
