"""Whole decoder layers in `layers.c`, for sampling, whose small passes Python would dominate.

Axes: N nodes, E hidden size, O a layer's output width.
"""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sparring.engine.attention import TreePass
from sparring.engine.linear import NativeLinear, QuickLinear
from sparring.engine.native import library
from sparring.engine.native.multiply import described
from sparring.engine.patching import Patches
from sparring.engine.policy import Policy

# Listed, since no short probe would show what another model does only at a later position.
FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid")
_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj")
_ADDRESS, _LONG, _DOUBLE = ctypes.c_void_p, ctypes.c_long, ctypes.c_double
_VALUES, _ROTATED_QUERIES, _ROTATED_KEYS = 2, 7, 8  # among the tensors of a room


class _Linear(ctypes.Structure):
    _fields_ = (
        ("weight", _ADDRESS),
        *((name, _LONG) for name in ("stride", "is_float", "form", "depth", "width")),
        ("bias", _ADDRESS),
    )


class _Norm(ctypes.Structure):
    _fields_ = (("weight", _ADDRESS), ("epsilon", _DOUBLE))


class _Layer(ctypes.Structure):
    _fields_ = (
        ("linears", 7 * _Linear),
        ("norms", 4 * _Norm),
        ("head_size", _LONG),
        ("residual_scale", _DOUBLE),
    )


class _Room(ctypes.Structure):
    _fields_ = (("tensors", 11 * _ADDRESS), ("rows", _LONG))


def fused_layers(policy: Policy, linears: Mapping[nn.Linear, QuickLinear]) -> Patches:
    """Replacements for the layers that have only parts which the kernels take."""
    if policy.config.model_type not in FAMILIES:
        return {}
    native = {layer: one for layer, one in linears.items() if isinstance(one, NativeLinear)}
    fused, workspace = {}, _Workspace(policy.dtype)
    for index, block in enumerate(policy.model.base_model.layers):
        attention = block.self_attn
        mlps = [policy.swiglus[one] for one in block.children() if one in policy.swiglus]
        if len(mlps) != 1 or getattr(block, "has_experts", False):
            continue
        gate, up, *_ = *mlps[0].inner, None
        layers = [*(getattr(attention, name) for name in _PROJECTIONS), gate, up, mlps[0].down]
        norms = [block.input_layernorm, block.post_attention_layernorm]
        norms += [getattr(attention, name, None) for name in ("q_norm", "k_norm")]
        is_whole = all(part in native or part in policy.norms for part in layers + norms if part)
        if is_whole and attention.head_dim % library.MULTIPLE == 0:
            ours = [native[layer] if layer else None for layer in layers]
            fused[block] = _FusedLayer(block, index, ours, norms, workspace)
    return fused


class _Workspace:
    """A pass's temporaries, which all layers of one shape share."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._shape: tuple[int, ...] = ()

    def room(self, rows: int, widths: tuple[int, ...]) -> tuple[list[Tensor], object]:
        if self._shape != (rows, *widths):
            self._shape = (rows, *widths)
            self._tensors = [torch.empty((rows, width), dtype=self.dtype) for width in widths]
            self._room = ctypes.byref(_Room(tuple(one.data_ptr() for one in self._tensors), rows))
        return self._tensors, self._room


class _FusedLayer:
    """It holds the addresses of weights, and so is good only while they stay."""

    def __init__(
        self,
        block: Any,
        index: int,
        linears: Sequence[NativeLinear | None],
        norms: Sequence[Any],
        workspace: _Workspace,
    ) -> None:
        attention = block.self_attn
        self._own, self._index, self._linears = block.forward, index, linears
        self._workspace, self._size, self._scale = workspace, attention.head_dim, attention.scaling
        has_window = attention.config if attention.config.model_type == "mistral" else attention
        self._window = getattr(has_window, "sliding_window", None)
        layer = _Layer(
            tuple(_linear_of(one) if one else _Linear() for one in linears),
            tuple(_Norm(n.weight.data_ptr(), n.variance_epsilon) if n else _Norm() for n in norms),
            self._size,
            getattr(block, "residual_multiplier", 1.0),
        )
        outputs, (first, *_, down) = [one.width for one in layer.linears], layer.linears
        self._layer, self._width = ctypes.byref(layer), first.depth
        self._widths = (*outputs, *outputs[:2], first.depth, down.depth)

    def __call__(self, hidden_1NE: Tensor, *arguments: Any, **options: Any) -> Any:
        rows, angles = hidden_1NE.shape[1], options.get("position_embeddings") or ()
        inputs = [part.contiguous() for part in (hidden_1NE, *angles)]
        usual = [((1, rows, n), torch.float32) for n in (self._width, self._size, self._size)]
        if [(part.shape, part.dtype) for part in inputs] != usual or "tree_pass" not in options:
            return self._own(hidden_1NE, *arguments, **options)
        tree_pass: TreePass = options["tree_pass"]
        dtype, (tensors, room) = self._workspace.dtype, self._workspace.room(rows, self._widths)
        library.call(dtype, "before_attention", self._layer, room, *inputs)
        queries, keys, values = (
            tensors[index].view(rows, -1, self._size)
            for index in (_ROTATED_QUERIES, _ROTATED_KEYS, _VALUES)
        )
        tables = tree_pass.store.merge(self._index, tree_pass.nodes_N, keys, values)
        attended = tree_pass.attend(queries, *tables, self._window, self._scale, None, self._index)
        result_1NE = torch.empty_like(inputs[0])
        later = (inputs[0], attended.to(dtype).contiguous(), result_1NE)
        library.call(dtype, "after_attention", self._layer, room, *later)
        for linear, outputs_NO in zip(self._linears, tensors, strict=False):
            if linear and tree_pass.record:
                tree_pass.record(linear.layer, outputs_NO)
        return result_1NE


def _linear_of(linear: NativeLinear) -> _Linear:
    numbers, *form = described(linear.weight_IO)
    bias = None if linear.layer.bias is None else linear.layer.bias.data_ptr()
    return _Linear(numbers.data_ptr(), *form, *linear.weight_IO.shape, bias)
