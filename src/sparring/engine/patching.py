"""Changes how a model's layers run for a while, leaving their classes alone."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeGuard

from torch import nn

Patches = Mapping[nn.Module, Callable[..., Any]]


def is_plain_linear(layer: nn.Module) -> TypeGuard[nn.Linear]:
    """Whether the layer does nothing but multiply: quantised or offloaded ones do more."""
    return type(layer) is nn.Linear and "forward" not in vars(layer)


@contextmanager
def replaced_forward(replacements: Patches) -> Iterator[None]:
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
