"""A tokenizer as GGUF stores it."""

import json
from dataclasses import dataclass
from typing import Any

from gguf import GGUFWriter, TokenType

from sparring.errors import InputError

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_THREE_DIGITS, _ONE_DIGIT = (_WORDS.replace("DIGITS", count) for count in ("{1,3}", ""))
# llama.cpp knows pre-tokenizers only by name, and a wrong one silently gives other tokens.
# The keys are how text is split, and whether a word in the vocabulary skips the merges.
_PRE_TOKENIZERS = {
    (("ByteLevel",), False): "gpt-2",
    (("Digits", "ByteLevel"), False): "smollm",
    ((_THREE_DIGITS,), False): "dbrx",
    ((_THREE_DIGITS,), True): "llama-bpe",
    ((_ONE_DIGIT,), False): "qwen2",
}


@dataclass(frozen=True)
class Vocabulary:
    """A byte-level BPE tokenizer, as its `tokenizer.json` has it."""

    stored: dict[str, Any]
    pre_tokenizer: str

    @classmethod
    def of(cls, tokenizer: Any) -> "Vocabulary":
        """Raises InputError for a tokenizer that llama.cpp would not reproduce."""
        stored = json.loads(tokenizer.backend_tokenizer.to_str())
        first, model = stored["pre_tokenizer"] or {}, stored["model"]
        splits = tuple(filter(None, map(_split_by, first.get("pretokenizers", [first]))))
        name = _PRE_TOKENIZERS.get((splits, bool(model.get("ignore_merges"))))
        if model["type"] != "BPE" or name is None:
            raise InputError(
                "GGUF export knows the byte-level tokenizers of Llama 3, SmolLM, Granite and Qwen, "
                "and this is none of them. Export without --gguf, and use llama.cpp's converter."
            )
        return cls(stored, name)

    def write(self, writer: GGUFWriter, size: int) -> None:
        """Add the tokens, padded to the `size` of the model's embedding."""
        model = self.stored["model"]
        tokens = {index: (f"[PAD{index}]", TokenType.UNUSED) for index in range(size)}
        tokens |= {index: (text, TokenType.NORMAL) for text, index in model["vocab"].items()}
        for added in self.stored["added_tokens"]:
            kind = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
            tokens[added["id"]] = added["content"], kind
        texts, kinds = zip(*(tokens[index] for index in range(size)), strict=True)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self.pre_tokenizer)
        writer.add_token_list(texts)
        writer.add_token_types(kinds)
        writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
        writer.add_add_bos_token(False)  # the template writes it, where there is one


def _split_by(step: dict[str, Any]) -> str | None:
    if step.get("type") == "Split":
        return str(step["pattern"].get("Regex"))
    if step.get("add_prefix_space") or step.get("individual_digits") is False:
        return "another way"
    return None if step.get("use_regex") is False else step.get("type")
