"""The `[env]` table."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from sparring.addresses import Url, VariableName
from sparring.validation import Checked

SERVER_KINDS = ("mcp", "openapi")


class EnvSettings(Checked):
    """The tools and the tasks."""

    kind: str = "toolbox"
    tools: str | None = None
    tasks: Path
    validation_tasks: Path | None = None
    eval_tasks: Path | None = None
    extra_eval_tasks: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")], Path] = {}
    timeout: float = Field(default=30.0, gt=0)

    # Servers: MCP and OpenAPI.
    command: list[str] | None = Field(default=None, min_length=1)
    directory: Path | None = None
    variables: list[VariableName] = []
    url: Url | None = None
    api_key_env: VariableName | None = None
    sandbox: bool = False
    reset_tool: str | None = None
    at_once: int | None = Field(default=None, ge=1)

    # Any environment whose tools reach the outside.
    snapshot_tool: str | None = None
    writes: list[str] | None = None
    stub_writes: bool = False
    results: Literal["live", "record", "replay"] = "live"
    recordings: list[Path] = []
    redact: list[Annotated[str, Field(min_length=1)]] = []
