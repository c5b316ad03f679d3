"""A model as a GGUF file, for llama.cpp and Ollama."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import torch
from gguf import GGMLQuantizationType as Stored
from torch import Tensor

from sparring.chat.template import ChatTemplate
from sparring.errors import InputError
from sparring.exporting.gguf_vocabulary import Vocabulary

QUANTS = ("q8_0", "f16", "q4_0")
_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "granite": gguf.MODEL_ARCH.GRANITE,
    "granitemoehybrid": gguf.MODEL_ARCH.GRANITE,  # Granite 4, where it is dense
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
_BLOCK = 32  # weights that share a scale


def require_convertible(config: Any, tokenizer: Any) -> None:
    """Raise InputError unless llama.cpp can run this model as transformers does."""
    layers = set(getattr(config, "layer_types", None) or []) - {"attention", "full_attention"}
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    faults = {
        f"is a {config.model_type}": config.model_type not in _ARCHITECTURES,
        f"has {' and '.join(sorted(layers))} layers": layers,
        "has experts": getattr(config, "num_local_experts", 0),
        "has another activation": getattr(config, "hidden_act", None) != "silu",
        "encodes positions in another way": rope not in ("default", "llama3")
        or getattr(config, "position_embedding_type", "rope") != "rope",
    }
    for fault in filter(faults.get, faults):
        raise InputError(
            f"GGUF export takes dense Llama, Granite and Qwen models, but this one {fault}. "
            "Export without --gguf, and use llama.cpp's converter."
        )
    Vocabulary.of(tokenizer)


def write_gguf(
    path: Path, model: Any, tokenizer: Any, template: ChatTemplate, quant: str, temperature: float
) -> None:
    """Write the weights, the tokenizer with its chat template, and how to sample."""
    config, architecture = model.config, _ARCHITECTURES[model.config.model_type]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant.upper()}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_shape(writer, config, architecture)
    Vocabulary.of(tokenizer).write(writer, config.vocab_size)
    _add_decoding(writer, tokenizer, template, temperature)
    for name, weight in _tensors(model, architecture):
        kind = _stored_as(name, weight, Stored[quant.upper()])
        writer.add_tensor(name, gguf.quantize(weight.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads)


def _add_shape(writer: gguf.GGUFWriter, config: Any, architecture: gguf.MODEL_ARCH) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(
        getattr(config, "shared_intermediate_size", config.intermediate_size)
    )
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if architecture == gguf.MODEL_ARCH.GRANITE:
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def _add_decoding(
    writer: gguf.GGUFWriter, tokenizer: Any, template: ChatTemplate, temperature: float
) -> None:
    writer.add_chat_template(tokenizer.chat_template)
    if tokenizer.bos_token_id is not None:
        writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(template.end_of_turn)
    others = sorted(template.stop_ids - {template.end_of_turn})
    for add, token in zip((writer.add_eot_token_id, writer.add_eom_token_id), others, strict=False):
        add(token)
    writer.add_sampling_temp(temperature)
    writer.add_sampling_top_k(0)
    writer.add_sampling_top_p(1.0)
    writer.add_sampling_min_p(0.0)
    writer.add_sampling_penalty_repeat(1.0)


def _tensors(model: Any, architecture: gguf.MODEL_ARCH) -> Iterator[tuple[str, Tensor]]:
    """The weights under llama.cpp's names. A tied output layer is stored once."""
    config = model.config
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    pairs_neighbours = architecture in (gguf.MODEL_ARCH.LLAMA, gguf.MODEL_ARCH.GRANITE)
    for name, weight in _unfused(model):
        if pairs_neighbours and name.split(".")[-2] in ("q_proj", "k_proj"):
            # transformers rotates row i of a head with row i + half, and llama.cpp with row i + 1.
            halves = weight.unflatten(0, (-1, 2, _head_size(config) // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        yield str(names.get_name(name, try_suffixes=(".weight", ".bias"))), weight.contiguous()
    if config.rope_parameters["rope_type"] == "llama3":
        steps = torch.arange(0, _head_size(config), 2) / _head_size(config)
        plain = config.rope_parameters["rope_theta"] ** -steps
        yield "rope_freqs.weight", plain / model.base_model.rotary_emb.inv_freq


def _unfused(model: Any) -> Iterator[tuple[str, Tensor]]:
    """Granite 4 has its gate and up projections in one matrix."""
    for name, weight in model.named_parameters():
        if "shared_mlp.input_linear" in name:
            for part, half in zip(("gate", "up"), weight.detach().chunk(2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weight.detach()


def _stored_as(name: str, weight: Tensor, wanted: Stored) -> Stored:
    if weight.ndim == 1:
        return Stored.F32
    if weight.shape[1] % _BLOCK:
        return Stored.F16
    is_in_a_layer = name.startswith("blk.")  # four bits would blur which token is meant
    return Stored.Q8_0 if wanted == Stored.Q4_0 and not is_in_a_layer else wanted
