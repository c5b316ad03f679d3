"""The `[engine]` table."""

from typing import Literal

from pydantic import Field

from sparring.validation import Checked


class EngineSettings(Checked):
    """Where and how the model runs."""

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """`"cpu"`, `"cuda"` or `"mps"`."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`"bf16"` where the hardware gains from it, else `"fp32"`. Trained weights are always fp32."""
    path: Literal["auto", "plain"] = "auto"
    """`"plain"` turns the token tree off."""
    memory_mb: int | None = Field(default=None, ge=1)
    """The budget for the KV cache, the tape and activations. By default, on a CPU, 2,048 or three
    times the weights (half of that in bf16), within a quarter of the machine; on an accelerator,
    half of what the weights and optimiser leave."""
    tuning: Literal["auto", "full", "lora", "qlora"] = "auto"
    """`"full"` if 16 bytes a parameter take at most 60% of the memory, else `"lora"`. `"qlora"`
    holds the base in four bits, and needs CUDA and the `qlora` extra."""
    lora_rank: int = Field(default=16, ge=1)
    """For a new adapter, which covers every linear layer but the output."""
    lora_alpha: int = Field(default=256, ge=1)
    """High, to bring an adapter's updates near the size of full training's at the same rate. Not
    tuned."""
    train_embeddings: bool = False
    """Also train the input embedding, and an output layer tied to it. Full training only."""
