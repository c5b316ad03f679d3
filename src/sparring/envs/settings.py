"""The `[env]` table."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from sparring.validation import Checked


class EnvSettings(Checked):
    """The tools and the tasks."""

    kind: str = "toolbox"
    tools: str | None = None
    tasks: Path
    validation_tasks: Path | None = None
    eval_tasks: Path | None = None
    extra_eval_tasks: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")], Path] = {}
    timeout: float = Field(default=30.0, gt=0)
