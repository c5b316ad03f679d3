"""Random draws that are functions of what they are for, so there is no random state to save."""

import hashlib
import random
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def derive_seed(*purpose: int | str) -> int:
    """A 63-bit seed that depends only on `purpose`, in every process and on every machine."""
    digest = hashlib.blake2b(repr(purpose).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1


def shuffled(items: Iterable[Item], seed: int | None) -> list[Item]:
    """A copy of `items` in the order that `seed` picks. Without one, they keep theirs."""
    order = list(items)
    if seed is not None:
        random.Random(seed).shuffle(order)
    return order
