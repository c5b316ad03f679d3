"""The `[eval]` table."""

from typing import Literal

from pydantic import Field

from sparring.validation import Checked


class EvalSettings(Checked):
    """How validation and held-out tasks are played."""

    samples: int = Field(default=1, ge=1)
    """Episodes for each task."""
    temperature: float = Field(default=0.0, ge=0)
    """Greedy."""
    shuffle_tools: bool = False
    """A new tool order for every eight tasks."""
    mode: Literal["agent", "cascade", "react", "reflexion"] = "agent"
    """Or [`"cascade"`](compliance.md#baselines-and-switches), or [`"react"` or
    `"reflexion"`](skills.md#baselines-and-switches)."""
    tries: int = Field(default=3, ge=1)
    """For Reflexion."""
    latency_tasks: int = Field(default=20, ge=0)
    """Tasks that `sparring eval` times, one at a time, under rules or the decomposed reward.
    0 turns that off."""
