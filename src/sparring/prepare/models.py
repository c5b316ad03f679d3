"""From a `model` setting to its weights, its template and its limits."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import file_exists, snapshot_download, try_to_load_from_cache

from sparring.addresses import is_url
from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.engine.settings import EngineSettings
from sparring.errors import InputError
from sparring.rollout.settings import RolloutSettings
from sparring.runs.folder import RunFolder

if TYPE_CHECKING:
    from sparring.engine.engine import Engine

_ADAPTER_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "adapter_model.safetensors"]


def weights_of(model: str) -> str:
    """What to load for a `model` setting: an earlier run stands for its final checkpoint."""
    if is_url(model):
        raise InputError("only `sparring eval` takes a URL as 'model'. Name a hub id or a folder.")
    run = RunFolder(Path(model))
    if not run.exists:
        if Path(model).is_absolute() and not Path(model).is_dir():
            raise InputError(f"there is no folder {model}. Check the path in 'model'.")
        return model if Path(model).is_dir() else _adapter_folder(model) or model
    if (final := run.checkpoints.final()) is None:
        raise InputError(f"the run in {model} has no checkpoint yet. Continue it with --resume.")
    return str(final)


def load_frozen(weights: str, settings: EngineSettings, note: Callable[[str], None]) -> "Engine":
    """A model that will not be trained, as evaluation runs it."""
    from sparring.engine.engine import Engine
    from sparring.engine.tuning import open_for_training

    engine = Engine(open_for_training(weights, settings), settings, note)
    engine.freeze()
    return engine


def load_template(weights: str, settings: ChatSettings) -> tuple[Any, ChatTemplate]:
    """A model's tokenizer, and its chat template as the settings use it."""
    # Importing transformers takes seconds, so faults in the tasks are reported first.
    from sparring.engine import loading

    tokenizer = loading.load_tokenizer(weights)
    return tokenizer, ChatTemplate(tokenizer, settings, loading.load_stop_ids(weights))


def fitted_limits(weights: str, limits: RolloutSettings) -> RolloutSettings:
    """The limits, with a context no longer than the model's."""
    from sparring.engine import loading

    supported = loading.load_context_limit(weights) or limits.max_context_tokens
    return limits.model_copy(
        update={"max_context_tokens": min(supported, limits.max_context_tokens)}
    )


def _adapter_folder(hub_id: str) -> str | None:
    """A LoRA adapter on the hub, fetched, so that it is read like any other folder."""

    def is_cached(name: str) -> bool:
        return isinstance(try_to_load_from_cache(hub_id, name), str)

    with suppress(Exception):  # loading the model says what is wrong with its name or the network
        if not is_cached("config.json") and (
            is_cached("adapter_config.json") or file_exists(hub_id, "adapter_config.json")
        ):
            return str(snapshot_download(hub_id, allow_patterns=_ADAPTER_FILES))
    return None
