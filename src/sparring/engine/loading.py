"""Reads models and tokenizers from a hub id or a folder, with clear errors."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from sparring.errors import InputError


def load_tokenizer(source: str) -> Any:
    """The model's tokenizer."""
    with _reading(source):
        return transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)


def load_context_limit(source: str) -> int | None:
    """The longest sequence that the model supports, if it says."""
    with _reading(source):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def load_stop_ids(source: str) -> list[int]:
    """The tokens that the model's publisher says end a reply."""
    with suppress(OSError):  # the file is optional
        ids = transformers.GenerationConfig.from_pretrained(source).eos_token_id
        return [ids] if isinstance(ids, int) else list(ids or [])
    return []


def load_model(source: str) -> Any:
    """The model in fp32, because bf16 weights would round small updates away."""
    with _reading(source):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            source, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
        )
    # Weights left mapped from a checkpoint would pin its file, and their alignment changes how
    # the multiplies round.
    for weight in model.parameters():
        weight.data = weight.data.clone()
    return model


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """Keep transformers' own bars from breaking into ours."""
    switches: Any = transformers.utils.logging
    enabled = switches.is_progress_bar_enabled()
    switches.disable_progress_bar()
    try:
        yield
    finally:
        if enabled:
            switches.enable_progress_bar()


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        with without_progress_bars():
            yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"cannot load the model '{source}' ({cause}). Set 'model' to a Hugging Face id that "
            "this machine can reach, a model folder or an earlier run."
        ) from error
