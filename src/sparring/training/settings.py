"""The `[sft]` and `[train]` tables."""

from pydantic import Field

from sparring.validation import Checked


class SftSettings(Checked):
    """The warm start on reference calls."""

    examples: int = Field(4, ge=1)
    steps: int = Field(8, ge=1)
    batch_size: int = Field(8, ge=1)
    learning_rate: float = Field(5e-5, gt=0)


class TrainSettings(Checked):
    """The reinforcement-learning loop."""

    steps: int = Field(30, ge=0)
    tasks_per_step: int = Field(8, ge=1)
    group_size: int = Field(8, ge=2)
    temperature: float = Field(1.0, gt=0)
    learning_rate: float = Field(1e-5, gt=0)
    decay: bool = True
    max_grad_norm: float = Field(1.0, gt=0)
    updates_per_step: int = Field(1, ge=1)
    redraws: int = Field(0, ge=0)
    spare_replies: int = Field(0, ge=0)
    stop_at_failure: bool = True
    shuffle_tools: bool = True
    checkpoint_every: int = Field(10, ge=1)
