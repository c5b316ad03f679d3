"""Weights on their way from the learners to whatever samples."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

NAME_PREFIX = "sparring-"  # of every version
# Ray shares arrays among a node's processes without a copy, and NumPy has no bf16.
Packed = dict[str, tuple[torch.dtype, NDArray[np.uint8]]]


@dataclass(frozen=True)
class Version:
    """The policy after some update. Workers `fetch` it; vLLM reads it from a `folder`."""

    name: str
    fetch: Callable[[], Packed] | None = None
    folder: Path | None = None
    is_adapter: bool = False


def pack(weights: Mapping[str, Tensor]) -> Packed:
    return {
        name: (weight.dtype, weight.contiguous().view(torch.uint8).numpy())
        for name, weight in weights.items()
    }


@torch.no_grad()
def unpack_into(weights: Mapping[str, Tensor], packed: Packed) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # nor written
        for name, weight in weights.items():
            dtype, data = packed[name]
            weight.copy_(torch.from_numpy(data).view(dtype))
