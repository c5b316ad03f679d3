"""Tree attention for few queries and many keys, in Triton. It has no backward pass.

Few queries would leave most of a GPU idle, so the keys are dealt out among several programs, as
in Flash-Decoding. The kernel reads the mask and the number of keys from tensors, so one captured
graph serves every tree.

Axes: N new nodes, S stored nodes, P parts of the keys, H heads, D head size.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

_PROGRAMS = 512  # a few for each multiprocessor of a large GPU
_MOST_PARTS = 32


class Mask(NamedTuple):
    """An `Ancestry` on the device. Keys from `used` on are not read."""

    used: Tensor
    ranges_S3: Tensor  # first, last and depth
    rank_N: Tensor
    depth_N: Tensor


def attend(
    queries_NHD: Tensor,
    keys_SHD: Tensor,
    values_SHD: Tensor,
    mask: Mask,
    window: int | None,
    scale: float | None,
) -> Tensor:
    """Attention's output, [N, H, D]. Keys and values must be contiguous."""
    (count, heads, size), key_heads = queries_NHD.shape, keys_SHD.shape[1]
    block = 64 if size * keys_SHD.itemsize <= 256 else 32  # to fit a small GPU's shared memory
    blocks = triton.cdiv(count * heads // key_heads, block)
    parts = min(triton.cdiv(_PROGRAMS, blocks * key_heads), _MOST_PARTS)
    outputs_PNHD = queries_NHD.new_empty((parts, count, heads, size), dtype=torch.float32)
    log_sums_PNH1 = outputs_PNHD.new_empty((parts, count, heads, 1))
    tensors = (outputs_PNHD, log_sums_PNH1, queries_NHD.contiguous(), keys_SHD, values_SHD, *mask)
    numbers = (count, window or 2**30, scale or size**-0.5)
    width = max(16, triton.next_power_of_2(size))
    _attend_part[blocks, key_heads, parts](*tensors, *numbers, heads, key_heads, size, width, block)
    return outputs_PNHD.mul_(log_sums_PNH1.softmax(0)).sum(0).to(queries_NHD.dtype)


@triton.jit  # type: ignore[untyped-decorator]
def _attend_part(
    outputs: tl.tensor,
    log_sums: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    used: tl.tensor,
    ranges: tl.tensor,
    ranks: tl.tensor,
    depths: tl.tensor,
    count: tl.tensor,
    reach: tl.tensor,
    scale: tl.tensor,
    HEADS: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A block of one key head's queries, against its share of the blocks of keys."""
    key_head, part = tl.program_id(1), tl.program_id(2)
    repeats = HEADS // KEY_HEADS
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    node = tl.minimum(row // repeats, count - 1)
    place = node * HEADS + key_head * repeats + row % repeats
    column = tl.arange(0, WIDTH)[None, :]
    query = tl.load(queries + place[:, None] * SIZE + column, column < SIZE, 0.0)
    rank = tl.load(ranks + node).to(tl.int32)[:, None]
    depth = tl.load(depths + node).to(tl.int32)[:, None]

    peak = tl.full((BLOCK,), -1e30, tl.float32)  # finite, as a part may hold no ancestor
    total = tl.full((BLOCK,), 1e-30, tl.float32)
    output = tl.zeros((BLOCK, WIDTH), tl.float32)
    stored, start = tl.load(used).to(tl.int32), part * BLOCK
    while start < stored:
        key = start + tl.arange(0, BLOCK)
        first = tl.load(ranges + 3 * key, key < stored, 0).to(tl.int32)[None, :]
        last = tl.load(ranges + 3 * key + 1, key < stored, -1).to(tl.int32)[None, :]
        distance = depth - tl.load(ranges + 3 * key + 2, key < stored, 0).to(tl.int32)[None, :]
        sees = (first <= rank) & (rank <= last) & (distance >= 0) & (distance < reach)
        if tl.max(sees.to(tl.int32)) > 0:
            cells = (key[:, None].to(tl.int64) * KEY_HEADS + key_head) * SIZE + column
            exists = (key[:, None] < stored) & (column < SIZE)
            key_block = tl.load(keys + cells, exists, 0.0)
            value_block = tl.load(values + cells, exists, 0.0)
            scores = tl.dot(query, tl.trans(key_block), input_precision="ieee") * scale
            scores = tl.where(sees, scores, -float("inf"))
            higher = tl.maximum(peak, tl.max(scores, 1))
            weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
            added = tl.dot(weights.to(value_block.dtype), value_block, input_precision="ieee")
            output = output * decay[:, None] + added
            total = total * decay + tl.sum(weights, 1)
            peak = higher
        start += tl.num_programs(2) * BLOCK

    place += part * count * HEADS
    is_real = row < count * repeats
    tl.store(log_sums + place, peak + tl.log(total), is_real)
    output /= total[:, None]
    tl.store(outputs + place[:, None] * SIZE + column, output, is_real[:, None] & (column < SIZE))
