"""Attention over a `Layout`.

Heads that share keys are folded into extra query rows, so that keys are never repeated.
Axes: M folded queries, S stored nodes, H key-value heads, D head size, B tiles, Q their queries.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from sparring.engine.matmul_attention import attention_gradients
from sparring.engine.tiles import Layout

# Unlike the public function, these give the log of the softmax's sum, which lets two parts merge.
_flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_flash_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default

Attended = tuple[Tensor, Tensor]  # the result, [M, H, D], and the log of the softmax's sum, [M, H]


def portable_attention(
    queries_MHD: Tensor,
    keys_SHD: Tensor,
    values_SHD: Tensor,
    layout: Layout,
    scale: float | None,
    cap: float | None = None,
) -> Tensor:
    """Attention on any device, for a layout without a prefix. Scores are soft-capped at `cap`."""
    parts = []
    for tiles in layout.batches:
        queries, mask = tiles.queries_of(queries_MHD), tiles.mask_B1QK
        keys, values = tiles.keys_of(keys_SHD), tiles.keys_of(values_SHD)
        if cap:  # which no fused kernel does
            scores = queries @ keys.mT * ((scale or queries.shape[-1] ** -0.5) / cap)
            shares = torch.softmax(scores.tanh() * cap + mask, -1, dtype=torch.float32)
            parts.append(shares.to(values.dtype) @ values)
        else:
            parts.append(
                scaled_dot_product_attention(queries, keys, values, attn_mask=mask, scale=scale)
            )
    return _joined(parts)


def with_gradients(
    attended: Attended,
    queries_MHD: Tensor,
    keys_SHD: Tensor,
    values_SHD: Tensor,
    layout: Layout,
    scale: float | None,
) -> Tensor:
    """The result of `cpu_attention` on these arguments, joined to their gradients."""
    if not torch.is_grad_enabled():
        return attended[0]
    attended_MHD: Tensor = _CpuAttention.apply(
        queries_MHD, keys_SHD, values_SHD, layout, scale, attended
    )  # type: ignore[no-untyped-call]
    return attended_MHD


@torch.no_grad()
def cpu_attention(
    queries_MHD: Tensor, keys_SHD: Tensor, values_SHD: Tensor, layout: Layout, scale: float | None
) -> Attended:
    """Attention that reads the prefix in place."""
    results = [
        _flash(
            tiles.queries_of(queries_MHD),
            tiles.keys_of(keys_SHD),
            tiles.keys_of(values_SHD),
            attn_mask=tiles.mask_B1QK,
            scale=scale,
        )
        for tiles in layout.batches
    ]
    attended_MHD, log_sum_MH = (_joined(list(parts)) for parts in zip(*results, strict=True))
    if (prefix := layout.prefix) is None:
        return attended_MHD, log_sum_MH
    inputs = (_split(part, 1) for part in (queries_MHD, keys_SHD[prefix], values_SHD[prefix]))
    prefix_MHD, prefix_log_sum_MH = (_joined([part]) for part in _flash(*inputs, scale=scale))
    share_MH1 = torch.sigmoid(prefix_log_sum_MH - log_sum_MH)[..., None].to(prefix_MHD.dtype)
    return attended_MHD.lerp_(prefix_MHD, share_MH1), log_sum_MH.logaddexp(prefix_log_sum_MH)


class _CpuAttention(torch.autograd.Function):
    """Keeps no copies of keys. The prefix and the tiles each add their share of the gradients."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        attended: Attended = inputs[5]
        ctx.save_for_backward(*inputs[:3], *attended)
        ctx.layout, ctx.scale = inputs[3:5]
        return attended[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        queries_MHD, keys_SHD, values_SHD, attended_MHD, log_sum_MH = ctx.saved_tensors
        by_query = (gradients[0].contiguous(), queries_MHD, attended_MHD, log_sum_MH)
        tables = (keys_SHD, values_SHD)
        to_tables = [table.new_zeros(table.shape, dtype=torch.float32) for table in tables]

        def run(rows: list[Tensor], keys_values: list[Tensor], mask: Tensor | None) -> Any:
            inputs = (*rows[:2], *keys_values, *rows[2:])
            constant = mask is None and ctx.layout.is_prefix_constant
            if constant or keys_SHD.dtype == torch.bfloat16:
                return attention_gradients(*inputs, mask=mask, scale=ctx.scale, constant=constant)
            return _flash_backward(*inputs, 0.0, False, attn_mask=mask, scale=ctx.scale)

        parts = []
        for tiles in ctx.layout.batches:
            rows = [tiles.queries_of(tensor) for tensor in by_query]
            part, *to_chosen = run(rows, [tiles.keys_of(t) for t in tables], tiles.mask_B1QK)
            parts.append(part)
            for total, chosen in zip(to_tables, to_chosen, strict=True):
                total.index_add_(0, tiles.nodes_BK.flatten(), _joined([chosen]).float())
        to_queries_MHD = _joined(parts)
        if (prefix := ctx.layout.prefix) is not None:
            # This kernel shares out only heads and batches, and small models have few heads.
            threads = torch.get_num_threads()
            shares = threads // math.gcd(threads, keys_SHD.shape[1])
            repeated = [_split(table[prefix], 1).expand(shares, -1, -1, -1) for table in tables]
            part, *to_prefix = run([_split(tensor, shares) for tensor in by_query], repeated, None)
            to_queries_MHD += _joined([part])[: len(queries_MHD)]
            for total, by_share in zip(to_tables, to_prefix, strict=False):
                total[prefix] += by_share.sum(0).transpose(0, 1)
        return to_queries_MHD, to_tables[0], to_tables[1], None, None, None


def _split(rows: Tensor, shares: int) -> Tensor:
    """[M, H, ...] as [B, H, Q, ...]. The rows of zeros that even it out add to no gradient."""
    if missing := -len(rows) % shares:
        rows = torch.cat([rows, rows.new_zeros((missing, *rows.shape[1:]))])
    return rows.view(shares, -1, *rows.shape[1:]).transpose(1, 2)


def _joined(parts: list[Tensor]) -> Tensor:
    """Batches of [B, H, Q, ...] as one [M, H, ...]."""
    flat = [part.transpose(1, 2).flatten(0, 1) for part in parts]
    return flat[0] if len(flat) == 1 else torch.cat(flat)
