"""The `[eval]` table."""

from typing import Literal

from pydantic import Field

from sparring.validation import Checked


class EvalSettings(Checked):
    """How validation and held-out tasks are played."""

    samples: int = Field(default=1, ge=1)
    temperature: float = Field(default=0.0, ge=0)
    shuffle_tools: bool = False
    mode: Literal["agent", "cascade", "react", "reflexion"] = "agent"
    tries: int = Field(default=3, ge=1)  # in Reflexion
    latency_tasks: int = Field(default=20, ge=0)
