"""The `[env]` table."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sparring.addresses import Url, VariableName
from sparring.envs.games.settings import USUAL_ACTIONS, GameSettings
from sparring.envs.search.settings import SearchSettings
from sparring.types import Call
from sparring.validation import Checked

SPLITS = ("tasks", "validation_tasks", "eval_tasks")
SERVER_KINDS = ("mcp", "openapi")
KINDS_WITH_TASKS = ("bfcl", "finance", *USUAL_ACTIONS)  # and with tools of their own


class EnvSettings(Checked):
    """The tools and the tasks."""

    kind: str = "toolbox"
    tools: str | None = None
    tasks: Path | None = None
    validation_tasks: Path | None = None
    eval_tasks: Path | None = None
    extra_eval_tasks: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")], Path] = {}
    timeout: float = Field(default=30.0, gt=0)
    composites: dict[str, Annotated[list[Call], Field(min_length=1)]] = {}

    # BFCL.
    split: Path | None = None
    simulator: str | None = None

    search: SearchSettings = SearchSettings()
    game: GameSettings = GameSettings()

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

    @property
    def files(self) -> dict[str, Path]:
        """The task files that are set, under the names of their splits."""
        files = {key: getattr(self, key) for key in SPLITS}
        files |= {f"extra-{name}": path for name, path in self.extra_eval_tasks.items()}
        return {name: path for name, path in files.items() if path}

    @property
    def is_benchmark(self) -> bool:
        """Whether the tasks and the pass rule are BFCL's, and so not the user's to change."""
        return self.kind == "bfcl"

    @property
    def is_search(self) -> bool:
        """Whether the tasks are questions, to be answered from documents."""
        return self.kind == "search"

    @property
    def is_game(self) -> bool:
        """Whether every reply is an action, and the environment gives the score."""
        return self.kind in USUAL_ACTIONS

    @model_validator(mode="after")
    def _require_tasks(self) -> Self:
        if self.tasks is None and self.kind not in KINDS_WITH_TASKS:
            raise ValueError("'env.tasks' is missing. Add it.")
        for key in ("split", "simulator"):
            if getattr(self, key) and not self.is_benchmark:
                raise ValueError(f"'env.{key}' is for BFCL. Remove it, or set 'kind' to 'bfcl'.")
        if self.search != SearchSettings() and not self.is_search:
            raise ValueError("'env.search' is unused. Remove it, or set 'kind' to 'search'.")
        if self.game != GameSettings() and not self.is_game:
            raise ValueError("'env.game' is unused. Set 'kind' to 'alfworld' or 'webshop'.")
        return self
