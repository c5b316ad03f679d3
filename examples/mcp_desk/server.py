"""The demo's help desk as an MCP server on stdio, with tools to reset and to inspect it."""

from functools import wraps
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from sparring.recipes.helpdesk import HelpDesk

server = MCPServer("help desk", log_level="CRITICAL")
desk = HelpDesk({})


@server.tool()
def reset(tickets: dict[str, Any]) -> str:
    """Start again. Its arguments are a task's `state`."""
    desk.tickets = tickets
    return "ok"


@server.tool()
def snapshot() -> dict[str, Any]:
    """Everything that a task may check."""
    return {"tickets": desk.tickets}


def offer(method):
    @wraps(method)
    def tool(**arguments):
        try:
            return method(**arguments)
        except LookupError as error:  # the SDK hides the message of any other exception
            raise ToolError(str(error)) from None

    server.add_tool(tool)


for name in ("find_ticket", "close_ticket", "refund_ticket", "assign_ticket", "set_priority"):
    offer(getattr(desk, name))

if __name__ == "__main__":
    server.run()
