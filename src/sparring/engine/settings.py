"""The `[engine]` table."""

from typing import Literal

from pydantic import Field

from sparring.settings import COMMON, RESUMABLE, Settings, setting


class EngineSettings(Settings):
    """Where and how the model runs."""

    device: Literal["auto", "cpu", "cuda", "mps"] = setting("auto", RESUMABLE | COMMON)
    """`"cpu"`, `"cuda"` or `"mps"`."""
    precision: Literal["auto", "fp32", "bf16"] = setting("auto", RESUMABLE)
    """`"bf16"` where that is faster, else `"fp32"`. Trained weights stay fp32."""
    path: Literal["auto", "plain"] = setting("auto", RESUMABLE)
    """`"plain"` turns the token tree off."""
    memory_mb: int | None = setting(None, RESUMABLE | COMMON, ge=1)
    """The budget for caches and activations. By default it follows from the model and the
    machine."""
    tuning: Literal["auto", "full", "lora", "qlora"] = setting("auto", COMMON)
    """`"full"` if 12 bytes a parameter fit in 60% of the memory, else `"lora"`. `"qlora"` needs
    CUDA and the `qlora` extra."""
    lora_rank: int = Field(default=16, ge=1)
    """A new adapter's rank. It covers every linear layer but the output."""
    # High, to bring an adapter's updates near the size of full training's. Not tuned.
    lora_alpha: int = Field(default=256, ge=1)
    """The adapter's scale."""
    train_embeddings: bool = False
    """In full training, also train the input embedding."""
