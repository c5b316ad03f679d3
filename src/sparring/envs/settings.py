"""The `[env]` table."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, create_model, model_validator

from sparring.addresses import Url, VariableName
from sparring.envs.finance.settings import TatQaSettings
from sparring.envs.games.settings import GameSettings
from sparring.envs.multiwoz.settings import MultiWozSettings
from sparring.envs.search.settings import SearchSettings
from sparring.settings import COMMON, FITTED, RESUMABLE, Code, Settings, keys_for, setting
from sparring.types import Call
from sparring.usercode import load_plugin, split_reference

SPLITS = ("tasks", "validation_tasks", "eval_tasks")
SERVER_KINDS = ("mcp", "openapi")
_TABLES = {  # and the kinds that read each
    "search": ["search"],
    "game": ["alfworld", "webshop"],
    "multiwoz": ["multiwoz"],
    "tatqa": ["tatqa"],
}


class EnvSettings(Settings):
    """The tools and the tasks."""

    kind: Code = setting("toolbox", COMMON)
    """`"toolbox"`, `"agent"`, `"mcp"`, `"openapi"`, `"openenv"`, `"search"`, `"finance"`,
    `"tatqa"`, `"bfcl"`, `"alfworld"`, `"webshop"`, `"multiwoz"`, or [your own](extending.md) as
    `"file.py:Class"`."""
    tools: Code | None = setting(None, RESUMABLE | COMMON)
    """`"file.py:Class"`, `"file.py"`, `"package.module:Class"`, an OpenAPI file, or a JSON file of
    tool schemas."""
    agent: Code | None = setting(None, RESUMABLE)
    """`"file.py:function"`, which runs [your own agent](your-agent.md) on a task."""
    tasks: Path | None = setting(None, COMMON)
    """Training tasks or logs. Required, unless the environment brings its own."""
    validation_tasks: Path | None = None
    """Tasks that choose the best checkpoint."""
    set_aside: int = setting(0, FITTED, ge=0)
    """Without that file, how many training tasks take its place."""
    eval_tasks: Path | None = setting(None, COMMON)
    """Held-out tasks. Any that are also training tasks are not scored."""
    hold_out: int = setting(0, FITTED, ge=0)
    """Without that file, how many training tasks take its place."""
    extra_eval_tasks: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")], Path] = {}
    """Further files by name, scored once at the end."""
    timeout: float = setting(30.0, RESUMABLE, gt=0)
    """Seconds for each call; in ALFWorld at least 600. Your own agent gets 60 between requests."""
    composites: dict[str, Annotated[list[Call], Field(min_length=1)]] = {}
    """Tools that bundle other calls, each with its parts."""
    split: Path | None = setting(None, RESUMABLE, "bfcl")
    """A file of BFCL's ids by split; by default a fixed shuffle."""
    simulator: str | None = setting(None, purpose="bfcl")
    """Keep only the BFCL tasks of one simulator, such as `TradingBot`."""
    search: SearchSettings = SearchSettings()
    game: GameSettings = GameSettings()
    multiwoz: MultiWozSettings = MultiWozSettings()
    tatqa: TatQaSettings = TatQaSettings()
    returns: tuple[float, float] = (0.0, 1.0)
    """In OpenEnv, the sum of rewards that earns nothing, and the one that is a success."""
    command: list[str] | None = setting(None, RESUMABLE, "servers", min_length=1)
    """Starts an MCP server on stdio, or runs your own agent on a task, with no shell."""
    directory: Path | None = setting(None, RESUMABLE)
    """Where it runs; by default beside the configuration."""
    variables: list[VariableName] = setting([], RESUMABLE, "servers")
    """Names of environment variables to pass to it."""
    url: Url | None = setting(None, RESUMABLE, "servers")
    """An MCP server, a REST API or an OpenEnv server, with no password or query."""
    api_key_env: VariableName | None = setting(None, RESUMABLE, "servers")
    """The environment variable that holds its key."""
    sandbox: bool = False
    """Says that calls do no harm. Needed for a URL, and for `check` to send real writes."""
    reset_tool: str | None = setting(None, purpose="servers")
    """A tool to call before each episode, with the task's `state`."""
    at_once: int | None = setting(None, RESUMABLE, ge=1)
    """The most episodes at once; by default 64 for your agent's function, 8 for a command, and 1
    for a URL that is reset."""
    snapshot_tool: str | None = None
    """A tool that returns the state to check."""
    writes: list[str] | None = setting(None, COMMON)
    """The tools that change something. The others count as reads."""
    stub_writes: bool = False
    """Score writes without sending them."""
    results: Literal["live", "record", "replay"] = "live"
    """`"record"` reuses each call's first result, and `"replay"` runs no tool."""
    recordings: list[Path] = []
    """Runs and log files to take results from."""
    redact: list[Annotated[str, Field(min_length=1)]] = setting([], COMMON)
    """Fields whose values are kept out of the run folder."""

    @classmethod
    def schema_for(cls, table: dict[str, Any]) -> type[Settings]:
        """With `options`, for a provider of the user's own."""
        kind = str(table.get("kind", ""))
        named: Any = load_plugin(kind, "env.kind") if split_reference(kind)[1] else None
        return _with_options(named.Options) if hasattr(named, "task_files") else cls

    @property
    def files(self) -> dict[str, Path]:
        """The task files that are set, under the names of their splits."""
        files = {key: getattr(self, key) for key in SPLITS}
        files |= {f"extra-{name}": path for name, path in self.extra_eval_tasks.items()}
        return {name: path for name, path in files.items() if path}

    @model_validator(mode="after")
    def _refuse_unused_keys(self) -> Self:
        if self.tasks is None and self.kind in ("toolbox", "agent", "search", *SERVER_KINDS):
            raise ValueError("'env.tasks' is missing. Add it.")
        for key in sorted(keys_for(EnvSettings, "bfcl")):
            if getattr(self, key) and self.kind != "bfcl":
                raise ValueError(f"'env.{key}' is for BFCL. Remove it, or set 'kind' to 'bfcl'.")
        if self.kind == "agent" and bool(self.agent) == bool(self.command):
            raise ValueError("give either 'env.agent', a function, or 'env.command'.")
        if self.agent and self.kind != "agent":
            raise ValueError("'env.agent' is unused. Remove it, or set 'kind' to 'agent'.")
        if self.returns[0] >= self.returns[1]:
            raise ValueError("the first of 'env.returns' must be less than the second.")
        for key, kinds in _TABLES.items():
            if self.kind not in kinds and getattr(self, key) != type(getattr(self, key))():
                named = " or ".join(map(repr, kinds))
                raise ValueError(f"'env.{key}' is unused. Remove it, or set 'kind' to {named}.")
        return self


@cache
def _with_options(options: type[Settings]) -> type[Settings]:
    field = options, Field(default={}, validate_default=True)
    return create_model("EnvSettings", __base__=EnvSettings, options=field)
