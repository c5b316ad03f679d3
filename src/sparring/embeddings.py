"""Texts as unit vectors, with each model's own pooling and prefixes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparring.model_errors import reading_model


class Embedder:
    """A sentence-transformers model on the CPU. `key` is the setting that names it."""

    def __init__(self, source: str, key: str) -> None:
        from sentence_transformers import SentenceTransformer  # takes seconds

        with reading_model(source, key):
            self._model = SentenceTransformer(
                source, device="cpu", model_kwargs={"use_safetensors": True, "dtype": "float32"}
            )

    def documents(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A vector for each text that may be found."""
        return np.asarray(self._model.encode_document(list(texts), normalize_embeddings=True))

    def query(self, text: str) -> NDArray[np.float32]:
        """The vector of a text that is searched for, or compared with its like."""
        return np.asarray(self._model.encode_query(text, normalize_embeddings=True))
