"""Tiny random models and a byte-level tokenizer, so that most tests need no download."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SHAPE = {
    "vocab_size": 264,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
MIXED_WINDOWS = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}
TREE_FAMILIES = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {}),
    "sliding": ("mistral", {"sliding_window": 4}),
    "mixed_windows": ("qwen2", {"use_sliding_window": True, **MIXED_WINDOWS}),
    "experts": (
        "qwen3_moe",
        {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    ),
    "capped_logits": ("gemma3_text", {"final_logit_softcapping": 2.0, **MIXED_WINDOWS}),
    "capped_attention": ("gemma2", {"attn_logit_softcapping": 0.1, **MIXED_WINDOWS}),
    "divided_logits": ("granite", {"logits_scaling": 4.0}),
    "multiplied_logits": ("cohere", {"logit_scale": 0.25}),
}
PLAIN_FAMILIES = {
    "hybrid": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    "other_logits": ("hyperclovax", {"logits_scaling": 4.0}),  # which it multiplies by
}


DENSE_GRANITE_4 = {
    "layer_types": ["attention"] * 2,
    "num_local_experts": 0,
    "shared_intermediate_size": 64,
    "position_embedding_type": "rope",
    "mamba_n_heads": 8,
}


def tiny_model(family="llama", **changes):
    kind, settings = (TREE_FAMILIES | PLAIN_FAMILIES).get(family, (family, {}))
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SHAPE | settings | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, weight in model.named_parameters():
        if "norm" in name or "bias" in name:  # all ones or all zeros would hide their misuse
            weight.data += 0.1 * torch.randn_like(weight)
    return model


def save_terse(model, tokenizer, folder, one_in):
    """With so many stop tokens that a random model's replies are short, and its tests quick."""
    model.generation_config.eos_token_id = list(range(0, len(tokenizer), one_in))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def tiny_tokenizer(template=CHATML):
    """A token for each byte, plus `ca` and `cat`. Padding and end of turn share an id."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ca", "cat"]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    core = Tokenizer(models.BPE(vocabulary, [("c", "a"), ("ca", "t")]))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<|im_start|>", "<|im_end|>", "<|eot_id|>"])
    core.add_special_tokens(["<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=template,
    )
