"""The `[env]` table."""

from pathlib import Path

from pydantic import Field

from sparring.validation import Checked


class EnvSettings(Checked):
    """The tools and the tasks."""

    kind: str = "toolbox"
    tools: str | None = None
    tasks: Path
    validation_tasks: Path | None = None
    eval_tasks: Path | None = None
    extra_eval_tasks: dict[str, Path] = {}
    timeout: float = Field(30.0, gt=0)
