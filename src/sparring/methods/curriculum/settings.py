"""The `[curriculum]` table."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from sparring.addresses import Url
from sparring.remote.settings import Helper
from sparring.settings import ABLATION, RESUMABLE, Resolved, Settings, resolve_model, setting

POLICY = "policy"  # as an author's `model`: the agent that is being trained
Share = Annotated[float, Field(ge=0, le=1)]


def _resolve_author(name: str, folder: Path, author: dict[str, Any]) -> str:
    return name if "url" in author or name == POLICY else resolve_model(name, folder)


class AuthorSettings(Helper):
    """A model that writes variants. A local one has a temperature of 1 and 1,024 tokens."""

    model: Annotated[str | None, Resolved(_resolve_author)] = None
    url: Url | None = None
    """Its server. Without one, `model` is a hub id, a folder or `"policy"`."""
    top_p: float | None = Field(default=None, gt=0, le=1)
    """By default the server's own, or else 0.7."""
    constrained: bool = True
    """Send a JSON schema. Turn it off if the server refuses one."""


class CurriculumSettings(Settings):
    """New variants of the tasks that the agent sometimes passes (RODS)."""

    window: int = Field(default=16, ge=4)
    """How many of a task's latest rollouts measure it."""
    hard_below: Share = 0.20
    """Tasks with less mean progress seed no variants. Rollouts that all tie count as 0."""
    mastered_above: Share = 0.85
    """Tasks with more are mastered, and seed none."""
    seeds: int = Field(default=16, ge=1)
    """The most seeds in an epoch."""
    seeds_per_kind: int | None = Field(default=None, ge=1)
    """The most of each kind; by default an equal share."""
    random_seeds: bool = setting(False, ABLATION)
    """Draw seeds from any zone."""
    cooldown: int = Field(default=1, ge=0)
    """Epochs that a used seed sits out."""
    variants_per_seed: int = Field(default=1, ge=1, le=64)
    """Variants to order from each seed."""
    authors: list[AuthorSettings] = setting([], RESUMABLE)
    """Models that write variants; by default the built-in author."""
    token_budget: int = setting(2_000_000, RESUMABLE, ge=1)
    """Their prompt and reply tokens over the whole run."""
    attempts: int = Field(default=3, ge=1, le=100)
    """Tries at each variant."""
    rewrite: bool = setting(True, ABLATION)
    """Reword each variant as a whole."""
    epoch_tasks: int | None = Field(default=None, ge=1)
    """The most tasks in an epoch; by default the whole pool."""
    injection: float = Field(default=0.20, gt=0)
    """The most variants that join in an epoch, as a share of the pool."""
    capacity: int = Field(default=400, ge=1)
    """The most variants in the pool."""
    retire: bool = setting(True, ABLATION)
    """Remove variants that teach nothing."""
    retire_below: Share = 0.20
    """A variant leaves with less mean progress than this, counted in the same way."""
    retire_above: Share = 0.95
    """A variant leaves with more than this."""
    offline: bool = setting(False, ABLATION)
    """Fill the pool before training, and leave it so."""

    @model_validator(mode="after")
    def _require_room_between_limits(self) -> Self:
        for low, high in (("hard_below", "mastered_above"), ("retire_below", "retire_above")):
            if getattr(self, low) >= getattr(self, high):
                raise ValueError(f"'{low}' must be less than '{high}'.")
        if len(self.authors) > 1 and any(one.model == POLICY for one in self.authors):
            raise ValueError("the policy cannot write in the background. List it alone.")
        return self
