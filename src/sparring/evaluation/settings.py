"""The `[eval]` table."""

from typing import Literal

from pydantic import Field

from sparring.settings import ABLATION, Settings, setting


class EvalSettings(Settings):
    """How validation and held-out tasks are played."""

    samples: int = Field(default=1, ge=1)
    """Episodes for each task."""
    temperature: float = Field(default=0.0, ge=0)
    """The sampling temperature; 0 is greedy."""
    shuffle_tools: bool = False
    """List the tools in a new order every eight tasks."""
    mode: Literal["agent", "cascade", "react", "reflexion"] = setting("agent", ABLATION)
    """`"cascade"` classifies intents and fills slots, `"react"` asks for thoughts, and
    `"reflexion"` retries after a self-critique."""
    tries: int = setting(3, ABLATION, ge=1)
    """Reflexion's tries."""
    latency_tasks: int = Field(default=20, ge=0)
    """Tasks that are timed singly: by `sparring eval` under rules or the decomposed reward, and by
    `sparring compare` where `mode` varies."""
