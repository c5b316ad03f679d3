"""Changes how a model's layers run for a while, leaving their classes alone."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import nn

StandIns = Mapping[nn.Module, Callable[..., Any]]


@contextmanager
def replaced_forward(replacements: StandIns) -> Iterator[None]:
    """Run each layer through its replacement."""
    before = {layer: vars(layer).get("forward") for layer in replacements}
    try:
        for layer, forward in replacements.items():
            vars(layer)["forward"] = forward
        yield
    finally:
        for layer, own in before.items():
            vars(layer).pop("forward", None)
            if own is not None:
                vars(layer)["forward"] = own
