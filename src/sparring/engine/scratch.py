"""Room for temporaries, in place of a new CPU tensor each time.

glibc cannot fit an aligned block into the hole of an equal one. Between the tensors that are kept
for a backward pass, each temporary would so leave a hole for good, and double their memory.
"""

import math
import threading

import torch
from torch import Tensor

_by_thread = threading.local()


def scratch(purpose: str, dtype: torch.dtype, *shape: int) -> Tensor:
    """A tensor that is good until this thread asks for the same purpose again."""
    size, rooms, key = math.prod(shape), vars(_by_thread), f"{purpose} {dtype}"
    if key not in rooms or len(rooms[key]) < size:
        with torch.inference_mode(False):  # sampling's room serves training too
            rooms[key] = torch.empty(size, dtype=dtype)
    room: Tensor = rooms[key][:size].view(shape)
    return room
