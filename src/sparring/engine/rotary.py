"""Rotary position embedding with one temporary, where transformers' has five.

Axes: H heads, N nodes, D head size.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from sparring.engine.native import library

_NAME = "apply_rotary_pos_emb"  # a global of each model's source file, which no layer holds
_replacing = threading.RLock()


def plain_rotary_sources(model: nn.Module) -> list[ModuleType]:
    """The model's source files whose function proves to rotate halves, unlike Cohere's."""
    sources = {sys.modules[type(module).__module__] for module in model.modules()}
    return [one for one in sources if hasattr(one, _NAME) and _agrees(getattr(one, _NAME))]


@contextmanager
def quick_rotary(sources: Sequence[ModuleType]) -> Iterator[None]:
    """Replace their functions for this thread. While another has done so, they stay as they are."""
    if not _replacing.acquire(blocking=False):
        yield
        return
    before = {source: getattr(source, _NAME) for source in sources}
    try:
        for source, own in before.items():
            setattr(source, _NAME, partial(_for_thread, threading.get_ident(), own))
        yield
    finally:
        for source, own in before.items():
            setattr(source, _NAME, own)
        _replacing.release()


def _for_thread(thread: int, own: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    function = partial(_rotate_both, own) if thread == threading.get_ident() else own
    return function(*arguments, **options)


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
    rotate: Any = _Rotate.apply if torch.is_grad_enabled() else _rotated
    return tuple(rotate(part, cos_1ND, sin_1ND) for part in both)


def _rotated(part_1HND: Tensor, cos_1ND: Tensor, sin_1ND: Tensor, *, back: bool = False) -> Tensor:
    """The rotation, or its transpose, which takes a gradient `back`."""
    batch, heads, nodes, size = part_1HND.shape
    fits = cos_1ND.shape == sin_1ND.shape == (batch, nodes, size)
    if fits and library.takes(part_1HND.dtype, part_1HND, size):
        part_1NHD = part_1HND.transpose(1, 2).contiguous()
        rotated_1NHD = torch.empty_like(part_1NHD)
        angles = (cos_1ND.float().contiguous(), sin_1ND.float().contiguous())
        sizes = (batch * nodes, heads, size)
        library.call(part_1HND.dtype, "rotate", rotated_1NHD, part_1NHD, *angles, back, *sizes)
        return rotated_1NHD.transpose(1, 2)
    part_1HND, sign = part_1HND.to(cos_1ND.dtype), -1 if back else 1
    rotated_1HND, sines = part_1HND * cos_1ND[:, None], sin_1ND[:, None].chunk(2, -1)[::sign]
    halves = zip(rotated_1HND.chunk(2, -1), part_1HND.chunk(2, -1)[::-1], sines, strict=True)
    for (half, other, sine), value in zip(halves, (-sign, sign), strict=True):
        half.addcmul_(other, sine, value=value)
    return rotated_1HND


class _Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        ctx.angles = arguments[1:]
        return _rotated(*arguments)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _rotated(gradients[0], *ctx.angles, back=True), None, None
