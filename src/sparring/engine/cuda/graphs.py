"""Sampling passes as CUDA graphs. Python takes far longer to launch their kernels than they run.

Axes: N new nodes, S stored nodes, H heads, D head size.
"""

import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from sparring.engine.attention import TreePass, UnsupportedAttention
from sparring.engine.cache import NodeCache
from sparring.engine.cuda.ancestry import ancestry_of
from sparring.engine.decoding import decoding_layers
from sparring.engine.patching import Patches
from sparring.engine.policy import Policy
from sparring.engine.tree import Branch

_SIZES = (32, 64, 128, 256, 512)


class FixedPass(TreePass):
    """A pass of `size` nodes whose inputs keep their addresses. A short one repeats its last."""

    def __init__(
        self, branches: Sequence[Branch], size: int, cache: NodeCache, device: torch.device
    ) -> None:
        super().__init__(branches, cache, device)
        self._inputs = self.tokens_N.new_empty(4 * size + 1 + 3 * cache.rows)
        *columns, used, ranges = self._inputs.split([*4 * [size], 1, 3 * cache.rows])
        self.tokens_N, self.nodes_N, rank_N, self.depths_N = columns
        self._mask = (used, ranges.view(-1, 3), rank_N, self.depths_N)
        self.fill(branches)

    def fill(self, branches: Sequence[Branch]) -> None:
        used = 1 + max(int(branch.path.max()) for branch in branches)
        *ranges, rank_N, depth_N = ancestry_of(branches, used)
        tokens_N = np.concatenate([branch.tokens for branch in branches])
        nodes_N = np.concatenate([branch.path[branch.start :] for branch in branches])
        padded_N = np.arange(len(self.nodes_N)).clip(max=len(nodes_N) - 1)
        columns = [column[padded_N] for column in (tokens_N, nodes_N, rank_N, depth_N)]
        inputs = np.concatenate([*columns, [used], np.stack(ranges, 1).ravel()])
        self._inputs[: len(inputs)].copy_(torch.from_numpy(inputs))

    def attend(
        self,
        queries_NHD: Tensor,
        keys_SHD: Tensor,
        values_SHD: Tensor,
        window: int | None,
        scale: float | None,
        cap: float | None = None,
        layer: int = 0,
    ) -> Tensor:
        from sparring.engine.cuda import split_attention  # only CUDA builds of torch have Triton

        if cap:
            raise UnsupportedAttention("its attention is capped")
        mask = split_attention.Mask(*self._mask)
        return split_attention.attend(queries_NHD, keys_SHD, values_SHD, mask, window, scale)


class _Recorder:
    """Captures graphs, all in one pool of memory, which is safe as they all replay in turn."""

    def __init__(self) -> None:
        self._stream, self._lock = torch.cuda.Stream(), threading.Lock()
        self._latest: torch.cuda.CUDAGraph | None = None  # a pool ends with its last graph

    def capture(self, work: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """Not `torch.cuda.graph`, which would empty the allocator's cache every time."""
        graph = torch.cuda.CUDAGraph()
        with self._lock, torch.cuda.stream(self._stream):
            pool = self._latest.pool() if self._latest else None
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
            self._latest = graph
        return graph


_recorder = cache(_Recorder)  # one, since cuBLAS never frees a stream's workspace


class Graphs:
    """Computes small passes into a cache. It is good while the weights stay."""

    def __init__(self, policy: Policy, cache: NodeCache) -> None:
        self._policy, self._cache = policy, cache
        self._rows = 0
        self._passes: dict[int, FixedPass] = {}
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}

    @cached_property
    def layers(self) -> Patches:
        return decoding_layers(self._policy)

    def compute(self, branches: Sequence[Branch]) -> bool:
        """Compute the pass, or say that it is too large."""
        count = sum(len(branch.tokens) for branch in branches)
        if not (size := next((size for size in _SIZES if size >= count), 0)):
            return False
        if self._rows != self._cache.rows:  # its tables move
            self._rows, self._passes, self._graphs = self._cache.rows, {}, {}
        if size not in self._passes:  # a first run compiles, and allocates the tables
            self._passes[size] = FixedPass(branches, size, self._cache, self._policy.device)
            self._run(self._passes[size])
            return True
        self._passes[size].fill(branches)
        if size not in self._graphs:
            self._graphs[size] = _recorder().capture(lambda: self._run(self._passes[size]))
        self._graphs[size].replay()
        return True

    def rehearse(self, branches: Sequence[Branch]) -> None:
        """Raise if the model waits for the device. A capture would fail, and leave CUDA broken."""
        fixed = FixedPass(branches, _SIZES[0], self._cache, self._policy.device)
        mode = torch.cuda.get_sync_debug_mode()
        try:
            with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
                torch.cuda.set_sync_debug_mode("error")
            self._run(fixed)
        finally:
            torch.cuda.set_sync_debug_mode(mode)

    def _run(self, fixed: FixedPass) -> None:
        self._cache.write_hidden(fixed.nodes_N, self._policy.tree_hidden(fixed, self.layers))
