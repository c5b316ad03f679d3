"""The gated MLP, keeping half as much for the backward pass as autograd's does.

Axes: N rows, E hidden size, F inner size.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sparring.engine.linear import QuickLinear
from sparring.engine.native import library
from sparring.engine.patching import is_plain_linear
from sparring.engine.scratch import scratch


class SwiGlu(NamedTuple):
    """The layers of an MLP that computes `down(silu(gate) * up)`."""

    inner: Sequence[nn.Linear]  # the gate's and the up projection, or one layer for both
    down: nn.Linear

    def run(self, down: QuickLinear, inputs: Tensor) -> Tensor:
        parts = (layer(inputs).flatten(0, -2) for layer in self.inner)
        outputs_NE: Tensor = _GatedLinear.apply(down, self.down.weight, *parts)  # type: ignore[no-untyped-call]
        return outputs_NE.view(inputs.shape)

    def infer(self, inputs: Tensor) -> Tensor:
        """The result without a gradient, through whatever stands in for the layers."""
        gated_NF = _gated(*(layer(inputs).flatten(0, -2) for layer in self.inner))
        outputs: Tensor = self.down(gated_NF.view(*inputs.shape[:-1], -1))
        return outputs


def find_swiglus(model: nn.Module) -> dict[nn.Module, SwiGlu]:
    """The modules on a CPU that prove to be plain SwiGLUs, unlike Gemma's or an adapted one."""
    found = {}
    for module in model.modules():
        layers = [one for one in module.children() if is_plain_linear(one)]
        if len(layers) in (2, 3) and len(list(module.parameters())) == len(layers):
            swiglu = SwiGlu(layers[:-1], layers[-1])
            if swiglu.down.weight.is_cpu and _agrees(module, swiglu):
                found[module] = swiglu
    return found


@torch.no_grad()
def _agrees(module: nn.Module, swiglu: SwiGlu) -> bool:
    width, inner = swiglu.down.weight.shape
    shape = (2 * inner // len(swiglu.inner), width)
    if any(layer.weight.shape != shape for layer in swiglu.inner):
        return False
    probe_1NE = torch.linspace(-1, 3, width).view(1, 1, -1).to(swiglu.down.weight)
    probe_1NE /= swiglu.inner[0](probe_1NE).std()
    # Small gates tell activation functions apart, and large ones show a clamp.
    probe_1NE = torch.cat([probe_1NE, 100 * probe_1NE], dim=1)
    ours, own = swiglu.infer(probe_1NE), module(probe_1NE)
    return isinstance(own, Tensor) and bool(
        ((ours - own).norm(2, -1) < 1e-4 * own.norm(2, -1)).all()
    )


def _halves(parts: Sequence[Tensor]) -> Sequence[Tensor]:
    return parts if len(parts) == 2 else parts[0].chunk(2, dim=-1)


def _gated(*parts: Tensor) -> Tensor:
    gate_NF, up_NF = _halves([part.contiguous() for part in parts])
    gated_NF = scratch("gated", up_NF.dtype, *up_NF.shape)
    if library.takes(up_NF.dtype, up_NF, up_NF.shape[1]):
        library.call(up_NF.dtype, "gate", gated_NF, gate_NF, up_NF, up_NF.stride(0), *up_NF.shape)
    else:
        torch.ops.aten.silu.out(gate_NF, out=gated_NF).mul_(up_NF)
    return gated_NF


def _through_gate(
    to_gated_NF: Tensor, parts: Sequence[Tensor], to_parts: Sequence[Tensor]
) -> Tensor:
    """Fill in the gradients of the parts, and return the gated values in place of their own."""
    (gate_NF, up_NF), (to_gate_NF, to_up_NF) = _halves(parts), _halves(to_parts)
    if library.takes(up_NF.dtype, up_NF, up_NF.shape[1]):
        tensors = (to_gate_NF, to_up_NF, to_gated_NF, gate_NF, up_NF)
        library.call(up_NF.dtype, "gate_backward", *tensors, up_NF.stride(0), *up_NF.shape)
        return to_gated_NF
    torch.mul(to_gated_NF, up_NF, out=to_gate_NF)
    torch.ops.aten.silu_backward(to_gate_NF, gate_NF, grad_input=to_gate_NF)
    silu_NF = torch.ops.aten.silu.out(gate_NF, out=scratch("gated", up_NF.dtype, *up_NF.shape))
    torch.mul(to_gated_NF, silu_NF, out=to_up_NF)
    return torch.mul(silu_NF, up_NF, out=to_gated_NF)


class _GatedLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        ctx.down, _, *parts = arguments
        ctx.save_for_backward(*parts)
        outputs_NE: Tensor = ctx.down.outputs(*parts, join=_gated)
        return outputs_NE

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        parts, [gradient_NE] = [part.contiguous() for part in ctx.saved_tensors], gradients
        to_parts = [torch.empty_like(part) for part in parts]
        gated_NF = _through_gate(ctx.down.to_inputs(gradient_NE), parts, to_parts)
        to_weight = ctx.down.to_weight(gradient_NE, gated_NF) if ctx.needs_input_grad[1] else None
        return None, to_weight, *to_parts
