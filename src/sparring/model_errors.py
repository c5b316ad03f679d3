"""Quiet loading of models, with clear errors. It needs neither torch nor transformers to import."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from safetensors import SafetensorError

from sparring.errors import InputError


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """Keep transformers' own bars from breaking into ours."""
    import transformers

    switches: Any = transformers.utils.logging
    enabled = switches.is_progress_bar_enabled()
    switches.disable_progress_bar()
    try:
        yield
    finally:
        if enabled:
            switches.enable_progress_bar()


@contextmanager
def reading_model(source: str, key: str = "model") -> Iterator[None]:
    """Turn a failure to load the model in the setting `key` into an InputError."""
    try:
        with without_progress_bars():
            yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"cannot load the model '{source}' ({cause}). Set '{key}' to a Hugging Face id that "
            "this machine can reach, a model folder or an earlier run."
        ) from error
