"""Attention's backward pass as plain multiplies.

PyTorch's CPU kernel runs bf16 at fp32 speed, and cannot leave out the gradients of constant keys.

Axes: B batch, H heads, G both together, Q queries, K keys, D head size.
"""

import torch
from torch import Tensor

_KEY_BLOCK = 128
_SCORES_AT_ONCE = 2**22  # bounds their memory


def attention_gradients(
    *tensors: Tensor, mask: Tensor | None, scale: float | None, constant: bool = False
) -> tuple[Tensor, ...]:
    """The gradients of queries, keys and values, from the flash kernel's own six arguments.

    `constant` keys and values get none.
    """
    gradient_GQD, queries_GQD, keys_GKD, values_GKD, attended_GQD, log_sum_GQ = (
        tensor.flatten(0, 1).contiguous() for tensor in tensors
    )
    batch = tensors[0].shape[:2]
    scale = queries_GQD.shape[-1] ** -0.5 if scale is None else scale
    queries_GDQ = _subtracting(queries_GQD, log_sum_GQ / scale)
    gradient_GDQ = _subtracting(gradient_GQD, (gradient_GQD.float() * attended_GQD).sum(-1))
    to_queries_GQD = torch.zeros_like(queries_GQD, dtype=torch.float32)
    to_keys: list[Tensor] = []
    to_values: list[Tensor] = []
    count = _KEY_BLOCK * max(1, _SCORES_AT_ONCE // (_KEY_BLOCK * log_sum_GQ.numel()))
    for start in range(0, keys_GKD.shape[1], count):
        chunk = slice(start, start + count)
        keys, values = keys_GKD[:, chunk].contiguous(), values_GKD[:, chunk]
        shares_GKQ = _scaled_product(_with_ones(keys), queries_GDQ, scale)
        if mask is not None:
            shares_GKQ.unflatten(0, batch).add_(mask[..., chunk].mT.contiguous())
        shares_GKQ.exp_()
        to_values += [] if constant else [shares_GKQ @ gradient_GQD]
        to_scores_GKQ = shares_GKQ.mul_(_with_ones(values) @ gradient_GDQ)
        to_keys += [] if constant else [_scaled_product(to_scores_GKQ, queries_GQD, scale)]
        to_queries_GQD += _scaled_product(to_scores_GKQ.mT, keys, scale)
    tables = [torch.cat(parts, 1) for parts in (to_keys, to_values) if parts]
    return tuple(p.unflatten(0, batch) for p in (to_queries_GQD.to(queries_GQD.dtype), *tables))


def _subtracting(rows_GQD: Tensor, amounts_GQ: Tensor) -> Tensor:
    """Columns whose product with `_with_ones` has the amounts taken off.

    That happens in the multiply's fp32 sums, so bf16 rounds only the small difference. Each amount
    takes two numbers, the second for what rounding took from the first.
    """
    coarse_GQ1 = -amounts_GQ[..., None].to(rows_GQD.dtype)
    fine_GQ1 = (-amounts_GQ[..., None] - coarse_GQ1).to(rows_GQD.dtype)
    return torch.cat([rows_GQD, coarse_GQ1, fine_GQ1], -1).mT


def _with_ones(rows_GKD: Tensor) -> Tensor:
    return torch.nn.functional.pad(rows_GKD, (0, 2), value=1.0)


def _scaled_product(first: Tensor, second: Tensor, scale: float) -> Tensor:
    result = first.new_empty((*first.shape[:2], second.shape[2]))
    return result.baddbmm_(first, second, beta=0, alpha=scale)
