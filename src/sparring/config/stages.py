"""The `[sft]`, `[train]`, `[dpo]` and `[log]` tables."""

from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from sparring.data.pairs import PAIR_KEYS
from sparring.data.records import stored_records
from sparring.remote.settings import Helper
from sparring.settings import (
    COMMON,
    FITTED,
    IN_SFT,
    INHERITED,
    RESUMABLE,
    Copied,
    Files,
    Settings,
    setting,
)


class TeacherSettings(Helper):
    """A [second model](teachers.md), whose solutions and wordings are checked and then imitated."""

    tasks: int = Field(default=64, ge=1)
    """How many tasks it plays."""
    tries: int = Field(default=1, ge=1)
    """Its tries at each."""
    rewordings: int = Field(default=32, ge=0)
    """How many logs it puts in other words."""
    conversations: int = Field(default=32, ge=0)
    """How many new ones it writes after them."""


class SftSettings(Settings):
    """The supervised warm start."""

    examples: int | None = setting(None, INHERITED, ge=0)
    """Imitate only this many references, chosen for variety."""
    trajectories: Annotated[Files | None, Copied("trajectories", stored_records)] = None
    """Files of further conversations to imitate."""
    thoughts: bool = True
    """Keep what their replies say before a call."""
    teacher: TeacherSettings | None = None
    steps: int = setting(1, FITTED | COMMON, ge=1)
    """The warm start's steps."""
    batch_size: int = setting(4, FITTED, ge=1)
    """Conversations in a step."""
    learning_rate: float = setting(7e-5, FITTED | COMMON, gt=0)
    """The warm start's peak learning rate."""
    warmup: int = setting(0, FITTED, ge=0)
    """Steps over which the rate first rises."""
    prose_weight: float = setting(1.0, FITTED, gt=0)
    """The weight of a spoken reply's tokens, against a call's."""
    constant_prefix: bool = setting(False, FITTED)
    """Save time by sending no gradient through the tool list."""
    argument_order: Literal["given", "schema", "spoken"] = setting("given", FITTED)
    """The order in which arguments are taught. llama.cpp needs `"schema"`."""
    grow: bool = setting(False, FITTED)
    """Train on [new variants](logs.md#growth) of the logs at every step."""
    patience: int = setting(0, FITTED, ge=0)
    """Stop after this many validations without a gain; 0 never validates."""
    decay: bool = True
    """Lower the rate linearly over the second half."""


class TrainSettings(Settings):
    """The reinforcement-learning loop."""

    steps: int = setting(32, FITTED | RESUMABLE | COMMON, ge=0)
    """RL's steps; 0 leaves only the warm start."""
    patience: int = setting(0, FITTED | RESUMABLE, ge=0)
    """Stop after this many validations without a gain; 0 never stops."""
    tasks_per_step: int = setting(8, COMMON, ge=1)
    """Tasks in a step. Each decision of a log counts as one."""
    group_size: int = setting(8, COMMON, ge=2)
    """Rollouts of each task."""
    temperature: float = Field(default=0.9, gt=0)
    """The rollouts' sampling temperature."""
    learning_rate: float = setting(1.7e-5, FITTED | COMMON, gt=0)
    """RL's peak learning rate."""
    decay: bool = True
    """Lower the rate linearly over the second half."""
    max_grad_norm: float = setting(1.0, IN_SFT, gt=0)
    """Gradient clipping, in every stage."""
    updates_per_step: int = Field(default=1, ge=1)
    """Optimiser steps on each batch."""
    redraws: int = Field(default=0, ge=0)
    """Rounds in which new tasks replace groups with equal rewards."""
    cut_short: bool = True
    """End a training episode once it is lost, if the reward allows."""
    spare_calls: int = Field(default=0, ge=0)
    """Stray calls allowed before that. Raise it if writes can be undone."""
    shuffle_tools: bool = setting(True, IN_SFT)
    """List the tools in a new order at each step."""
    checkpoint_every: int = setting(16, FITTED | RESUMABLE, ge=1)
    """Steps between checkpoints and validations."""


class DpoSettings(Settings):
    """Preference training, after RL."""

    pairs: Annotated[Files | None, Copied("pairs", partial(stored_records, columns=PAIR_KEYS))] = (
        None
    )
    """Files of preference pairs."""
    steps: int = Field(default=10, ge=1)
    """DPO's steps."""
    batch_size: int = Field(default=8, ge=1)
    """Pairs in a step."""
    learning_rate: float = Field(default=5e-6, gt=0)
    """DPO's peak learning rate."""
    decay: bool = True
    """Lower the rate linearly over the second half."""
    beta: float = Field(default=0.1, gt=0)
    """Higher values keep the model nearer to RL's result."""
    sft_weight: float = Field(default=0.0, ge=0)
    """The weight of an SFT loss on the chosen response."""


class LogSettings(Settings):
    """Where else the metrics go."""

    tensorboard: bool = False
    """Write them for TensorBoard."""
    wandb: str | None = Field(default=None, min_length=1)
    """A Weights & Biases project, which gets only numbers."""
