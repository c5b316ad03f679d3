"""Texts as vectors. Axes: B texts, T tokens, E hidden size."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.engine.loading import load_encoder

_TEXTS_AT_ONCE = 32
_MOST_TOKENS = 256


class TextEncoder:
    """A sentence-transformers model with mean pooling, on the CPU."""

    def __init__(self, source: str) -> None:
        self._tokenizer, self._model = load_encoder(source)

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A unit vector for each text."""
        vectors = np.empty((len(texts), self._model.config.hidden_size), np.float32)
        by_length = sorted(range(len(texts)), key=lambda row: len(texts[row]))  # less padding
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            rows = by_length[start : start + _TEXTS_AT_ONCE]
            vectors[rows] = self._encode([texts[row] for row in rows]).numpy()
        return vectors

    def _encode(self, texts: list[str]) -> torch.Tensor:
        inputs = self._tokenizer(
            texts, padding=True, truncation=True, max_length=_MOST_TOKENS, return_tensors="pt"
        )
        with torch.inference_mode():
            hidden_BTE = self._model(**inputs).last_hidden_state
            summed_BE = (hidden_BTE * inputs["attention_mask"][..., None]).sum(1)
            return torch.nn.functional.normalize(summed_BE, dim=-1)
