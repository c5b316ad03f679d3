"""The `[engine]` table."""

from typing import Literal

from pydantic import Field

from sparring.validation import Checked


class EngineSettings(Checked):
    """Where and how the model runs. `memory_mb` bounds the cache, tape and activations."""

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    path: Literal["auto", "plain"] = "auto"
    memory_mb: int | None = Field(default=None, ge=1)
    tuning: Literal["auto", "full", "lora", "qlora"] = "auto"
    lora_rank: int = Field(default=16, ge=1)
    # Far above the usual, since the default learning rates are those of full training.
    lora_alpha: int = Field(default=256, ge=1)
    train_embeddings: bool = False
