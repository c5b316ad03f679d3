"""Which weights are trained: all of them, or a LoRA adapter on a frozen base."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors.torch import load_file

from sparring.engine import hardware, loading
from sparring.errors import InputError
from sparring.model_errors import without_progress_bars

if TYPE_CHECKING:  # benchmarks/gpu.py runs the engine without pydantic
    from sparring.engine.settings import EngineSettings

_BYTES_TO_TRAIN = 12  # a weight and its gradient in fp32, and Adam's two moments in bf16
_SHARE_OF_MEMORY = 0.6  # the rest is for the cache, the activations and other programs


def choose_tuning(source: str, settings: EngineSettings, memory: int, anew: bool) -> str:
    """Choose "full" if it fits `memory`, else "lora". Unless `anew`, the source decides."""
    if settings.tuning != "auto":
        return settings.tuning
    if loading.has_adapter(source):
        return "lora"
    needed = _BYTES_TO_TRAIN * loading.load_skeleton(source).num_parameters() if anew else 0
    return "full" if needed <= _SHARE_OF_MEMORY * memory else "lora"


def open_for_training(
    source: str, settings: EngineSettings, seed: int = 0, *, anew: bool = True, shards: int = 1
) -> Any:
    """Load a transformers model, or a peft model around one if an adapter is to be trained."""
    device = hardware.choose_device(settings)
    tuning = choose_tuning(source, settings, shards * hardware.total_memory(device), anew)
    if tuning == "full":
        return load_merged(source)
    import peft  # takes seconds, which full training need not wait for

    if settings.train_embeddings:
        raise InputError("'engine.train_embeddings' needs 'engine.tuning' to be 'full'. Set that.")
    if tuning == "qlora" and device.type != "cuda":
        raise InputError("'engine.tuning' is 'qlora', which needs a CUDA GPU. Set it to 'lora'.")
    # No update is ever added to a frozen weight, so it can stay in the precision of the multiplies.
    dtype = hardware.choose_dtype(settings, device)
    base = loading.load_model(source, dtype, four_bit=tuning == "qlora")
    if loading.has_adapter(source):
        return peft.PeftModel.from_pretrained(base, source, is_trainable=True)
    adapter = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules="all-linear",
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        # The revision keeps the adapter with its own base when the hub's copy moves on.
        return peft.get_peft_model(base, adapter, revision=loading.revision_of(source))


def load_merged(source: str, *, four_bit: bool = False) -> Any:
    """The model in fp32, with its adapter, if it has one, added into its weights.

    An adapter that was trained on a `four_bit` base has learnt that base's rounding errors.
    """
    base = loading.load_model(source)
    if not loading.has_adapter(source):
        return base
    import peft

    if four_bit:
        loading.round_to_four_bits(base)
    model: Any = peft.PeftModel.from_pretrained(base, source)
    return model.merge_and_unload().requires_grad_()


def tuning_of(model: Any) -> str:
    """Whether an opened model is trained as "full", "lora" or "qlora"."""
    if not hasattr(model, "peft_config"):
        return "full"
    return "qlora" if getattr(model, "is_loaded_in_4bit", False) else "lora"


def trained_weights(model: Any) -> dict[str, torch.Tensor]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def save_model(model: Any, folder: Path, state: dict[str, torch.Tensor] | None = None) -> None:
    """Write a standard transformers or peft folder, of the model's own weights or of `state`."""
    # Left to decide, peft would ask the hub whether the vocabulary has changed.
    options = {} if tuning_of(model) == "full" else {"save_embedding_layers": False}
    with without_progress_bars():
        model.save_pretrained(folder, state_dict=state, **options)


def read_trained_weights(model: Any, folder: Path) -> dict[str, torch.Tensor]:
    """A checkpoint's weights, or its adapter's, under the names that the model has for them."""
    if tuning_of(model) == "full":
        return loading.read_weights(folder)
    stored = load_file(folder / "adapter_model.safetensors")
    return {name: stored[name.replace(".default.", ".")] for name in trained_weights(model)}


def load_trained_weights(model: Any, folder: Path) -> None:
    """Overwrite the weights that training changes with those of a checkpoint."""
    if tuning_of(model) == "full":
        model.load_state_dict(loading.read_weights(folder))
    else:
        import peft

        peft.set_peft_model_state_dict(model, load_file(folder / "adapter_model.safetensors"))
