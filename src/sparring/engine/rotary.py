"""Rotary position embedding with one temporary, where transformers' has five.

Axes: H heads, N nodes, D head size.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

_NAME = "apply_rotary_pos_emb"  # a global of each model's source file, which no layer holds


def plain_rotary_sources(model: nn.Module) -> list[ModuleType]:
    """The model's source files whose function proves to rotate halves, unlike Cohere's."""
    sources = {sys.modules[type(module).__module__] for module in model.modules()}
    return [one for one in sources if hasattr(one, _NAME) and _agrees(getattr(one, _NAME))]


@contextmanager
def quick_rotary(sources: Sequence[ModuleType]) -> Iterator[None]:
    """Replace their functions. Every thread sees that, so only the one that trains may."""
    before = {source: getattr(source, _NAME) for source in sources}
    try:
        for source, own in before.items():
            setattr(source, _NAME, partial(_rotate_both, own))
        yield
    finally:
        for source, own in before.items():
            setattr(source, _NAME, own)


def _agrees(own: Callable[..., Any]) -> bool:
    function = own.forward if isinstance(own, nn.Module) else own
    if list(inspect.signature(function).parameters)[:4] != ["q", "k", "cos", "sin"]:
        return False
    queries, keys, cos, sin = torch.arange(4 * 48.0).sin().view(4, 1, 2, 3, 8)
    probe = queries, keys, cos[:, 0], sin[:, 0]
    try:
        return all(map(partial(torch.allclose, atol=1e-5), own(*probe), _rotate_both(own, *probe)))
    except RuntimeError:  # it wants other shapes
        return False


def _rotate_both(own: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    if options or len(arguments) != 4 or arguments[0].shape[2:] != arguments[2].shape[1:]:
        return own(*arguments, **options)
    *both, cos_1ND, sin_1ND = arguments
    return tuple(_Rotate.apply(part, cos_1ND[:, None], sin_1ND[:, None]) for part in both)  # type: ignore[no-untyped-call]


def _rotated(part_1HND: Tensor, cos: Tensor, sines: Sequence[Tensor], sign: int) -> Tensor:
    part_1HND = part_1HND.to(cos.dtype)
    rotated_1HND = part_1HND * cos
    halves = zip(rotated_1HND.chunk(2, -1), part_1HND.chunk(2, -1)[::-1], sines, strict=True)
    for (half, other, sine), value in zip(halves, (-sign, sign), strict=True):
        half.addcmul_(other, sine, value=value)
    return rotated_1HND


class _Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        part_1HND, ctx.cos, sin = arguments
        ctx.sines = sin.chunk(2, -1)
        return _rotated(part_1HND, ctx.cos, ctx.sines, 1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _rotated(gradients[0], ctx.cos, ctx.sines[::-1], -1), None, None
