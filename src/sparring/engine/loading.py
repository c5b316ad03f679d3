"""Reads models and tokenizers from a hub id or a folder, with clear errors."""

import importlib
import json
import statistics
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download, try_to_load_from_cache
from safetensors import safe_open

from sparring.engine.allocator import release_free_pages
from sparring.errors import missing_extra
from sparring.model_errors import reading_model

_ADAPTER_CONFIG = "adapter_config.json"
_WEIGHT_FILES = "model*.safetensors"


def load_tokenizer(source: str, key: str = "model") -> Any:
    # peft saves none with an adapter.
    is_bare = has_adapter(source) and not Path(source, "tokenizer_config.json").exists()
    source, revision = _base_of(source) if is_bare else (source, "main")
    with reading_model(source, key):
        return transformers.AutoTokenizer.from_pretrained(
            source, revision=revision, trust_remote_code=False
        )


def load_context_limit(source: str) -> int | None:
    """The longest sequence that the model supports, if it says."""
    return getattr(_load_config(source).get_text_config(), "max_position_embeddings", None)


def load_skeleton(source: str) -> Any:
    """The model's layers and their shapes, without reading its weights."""
    with reading_model(source), torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(_load_config(source))


def load_stop_ids(source: str) -> list[int]:
    """The tokens that the model's publisher says end a reply."""
    base, revision = _base_of(source)
    with suppress(OSError):  # the file is optional
        ids = transformers.GenerationConfig.from_pretrained(base, revision=revision).eos_token_id
        return [ids] if isinstance(ids, int) else list(ids or [])
    return []


def load_model(source: str, dtype: torch.dtype = torch.float32, *, four_bit: bool = False) -> Any:
    """The model, or an adapter's base. fp32 by default, since bf16 rounds small updates away."""
    model = _mapped_model(source, dtype, four_bit)
    # Weights left mapped from a checkpoint would pin its file, and their alignment changes how
    # the multiplies round.
    for weight in model.parameters():
        if weight.is_cpu:
            weight.data = weight.data.clone()
    release_free_pages()  # the loader's threads have heaps of their own
    return model


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    """A checkpoint's weights in fp32, mapped from its files, to copy from."""
    return dict(_mapped_model(str(folder), torch.float32, four_bit=False).state_dict())


def round_to_four_bits(model: Any) -> None:
    """Give a model's layers the values that they have when it is loaded with `four_bit`."""
    if find_spec("bitsandbytes") is None:
        raise missing_extra("A QLoRA run", "qlora")
    functional = importlib.import_module("bitsandbytes.functional")
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and layer is not model.get_output_embeddings():
            packed = functional.quantize_4bit(
                layer.weight.data, blocksize=64, compress_statistics=True, quant_type="nf4"
            )
            layer.weight.data = functional.dequantize_4bit(*packed)


def weight_scale(source: str) -> float:
    """The typical size of the weights in the model's layers, from a few rows of each."""
    base, revision = _base_of(source)
    with reading_model(base):
        if not Path(base).is_dir():
            base = snapshot_download(base, revision=revision, allow_patterns=_WEIGHT_FILES)
        sizes = []
        for path in sorted(Path(base).glob(_WEIGHT_FILES)):
            with safe_open(path, "pt") as stored:
                parts = [stored.get_slice(name) for name in stored.offset_keys()]
                rows = [part[:4].float() for part in parts if len(part.get_shape()) == 2]
                sizes += [float(one.square().mean().sqrt()) for one in rows]
        return statistics.median(sizes)


def has_adapter(source: str) -> bool:
    """Whether the source is a folder with a LoRA adapter."""
    return Path(source, _ADAPTER_CONFIG).is_file()


def revision_of(source: str) -> str | None:
    """The hub commit that a loaded model came from. A folder has none."""
    found = None if Path(source).is_dir() else try_to_load_from_cache(source, "config.json")
    return Path(found).parent.name if isinstance(found, str) else None


def _mapped_model(source: str, dtype: torch.dtype, four_bit: bool) -> Any:
    base, revision = _base_of(source)
    with reading_model(base):
        return transformers.AutoModelForCausalLM.from_pretrained(
            base,
            revision=revision,
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            **(_four_bit_options(dtype) if four_bit else {}),
        )


def _base_of(source: str) -> tuple[str, str]:
    if not has_adapter(source):
        return source, "main"
    with reading_model(source):
        adapter = json.loads(Path(source, _ADAPTER_CONFIG).read_bytes())
    return str(adapter.get("base_model_name_or_path")), adapter.get("revision") or "main"


def _load_config(source: str) -> Any:
    base, revision = _base_of(source)
    with reading_model(base):
        return transformers.AutoConfig.from_pretrained(
            base, revision=revision, trust_remote_code=False
        )


def _four_bit_options(dtype: torch.dtype) -> dict[str, Any]:
    if find_spec("bitsandbytes") is None:
        raise missing_extra("QLoRA", "qlora")
    quantization = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    return {"quantization_config": quantization, "device_map": {"": torch.cuda.current_device()}}
