"""The `[sft]`, `[train]`, `[dpo]` and `[log]` tables."""

from pathlib import Path

from pydantic import Field

from sparring.remote.settings import Endpoint
from sparring.validation import Checked, Files


class TeacherSettings(Endpoint):
    """A model that plays training tasks, so that its successes can be imitated."""

    tasks: int = Field(default=64, ge=1)
    tries: int = Field(default=1, ge=1)


class SftSettings(Checked):
    """The warm start on reference calls and trajectories."""

    examples: int = Field(default=8, ge=0)
    trajectories: Files | None = None  # by default the environment's own, if it has any
    thoughts: bool = True
    teacher: TeacherSettings | None = None
    lessons: Path | None = None  # by default the built-in ones, if the policy is to write skills
    lessons_per_step: int = Field(default=2, ge=0)
    steps: int = Field(default=10, ge=1)
    batch_size: int = Field(default=4, ge=1)
    learning_rate: float = Field(default=7e-5, gt=0)
    decay: bool = True


class TrainSettings(Checked):
    """The reinforcement-learning loop."""

    steps: int = Field(default=32, ge=0)
    tasks_per_step: int = Field(default=8, ge=1)
    group_size: int = Field(default=8, ge=2)
    temperature: float = Field(default=0.9, gt=0)
    learning_rate: float = Field(default=1.7e-5, gt=0)
    decay: bool = True
    max_grad_norm: float = Field(default=1.0, gt=0)
    updates_per_step: int = Field(default=1, ge=1)
    redraws: int = Field(default=0, ge=0)
    cut_short: bool = True
    spare_calls: int = Field(default=0, ge=0)
    shuffle_tools: bool = True
    checkpoint_every: int = Field(default=16, ge=1)


class DpoSettings(Checked):
    """Preference training, after reinforcement learning."""

    pairs: Files | None = None  # by default the environment's own, if it has any
    steps: int = Field(default=10, ge=1)
    batch_size: int = Field(default=8, ge=1)
    learning_rate: float = Field(default=5e-6, gt=0)
    decay: bool = True
    beta: float = Field(default=0.1, gt=0)
    sft_weight: float = Field(default=0.0, ge=0)


class LogSettings(Checked):
    """Where else the metrics go. `wandb` names a project."""

    tensorboard: bool = False
    wandb: str | None = Field(default=None, min_length=1)
