"""RMS normalisation in a few passes over memory, where autograd's takes about twenty.

Axes: N rows, E their width.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sparring.engine.native import library


def quick_norms(model: nn.Module) -> dict[nn.Module, Callable[[Tensor], Tensor]]:
    """Faster replacements for the layers that prove to be plain fp32 RMS norms, unlike Gemma's."""
    found: dict[nn.Module, Callable[[Tensor], Tensor]] = {}
    for layer in model.modules():
        weight, epsilon = getattr(layer, "weight", None), getattr(layer, "variance_epsilon", None)
        if epsilon is None or weight is None or len(list(layer.parameters())) > 1:
            continue
        if (weight.is_cpu or weight.is_cuda) and weight.dtype == torch.float32 and weight.ndim == 1:
            on_cpu = partial(_normalize, weight, epsilon, layer.forward)
            patch = on_cpu if weight.is_cpu else partial(_normalize_on_cuda, weight, epsilon)
            probe_NE = torch.linspace(-1, 3, 2 * len(weight)).view(2, -1).to(weight.device)
            with torch.no_grad():
                if torch.allclose(patch(probe_NE), layer(probe_NE), rtol=1e-4):
                    found[layer] = patch
    return found


def _normalize(
    weight_E: Tensor, epsilon: float, own: Callable[[Tensor], Tensor], inputs: Tensor
) -> Tensor:
    if inputs.dtype != weight_E.dtype:
        return own(inputs)
    # Else each layer that follows would make, and keep, a cast of its own.
    dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
    is_native = inputs.shape[-1] == len(weight_E) and library.takes(dtype, inputs, len(weight_E))
    if torch.is_grad_enabled():
        function = _NativeRmsNorm if is_native else _RmsNorm
        outputs: Tensor = function.apply(inputs.contiguous(), weight_E, epsilon, dtype)  # type: ignore[no-untyped-call]
    elif is_native:
        outputs = _natively(inputs.contiguous(), weight_E, epsilon, dtype)[0]
    else:
        outputs = (inputs * _inverse_rms(inputs, epsilon)).mul_(weight_E)
    return outputs.to(dtype)


def _normalize_on_cuda(weight_E: Tensor, epsilon: float, inputs: Tensor) -> Tensor:
    outputs = nn.functional.rms_norm(inputs.float(), weight_E.shape, weight_E, epsilon)
    return outputs.bfloat16() if torch.is_autocast_enabled("cuda") else outputs


def _inverse_rms(inputs: Tensor, epsilon: float) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True)
    return length.square_().div_(inputs.shape[-1]).add_(epsilon).rsqrt_()


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        inputs_NE, weight_E, epsilon, _ = arguments
        scale_N1 = _inverse_rms(inputs_NE, epsilon)
        ctx.save_for_backward(inputs_NE, weight_E, scale_N1)
        outputs_NE: Tensor = (inputs_NE * scale_N1).mul_(weight_E)
        return outputs_NE

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs_NE, weight_E, scale_N1 = ctx.saved_tensors
        # Layer norm has a fused kernel. With a mean of zero, it differs by one term a row.
        mean_N1, wanted = torch.zeros_like(scale_N1), [True, ctx.needs_input_grad[1], False]
        to_inputs_NE, to_weight_E, _ = torch.ops.aten.native_layer_norm_backward(
            gradients[0], inputs_NE, weight_E.shape, mean_N1, scale_N1, weight_E, None, wanted
        )
        through_mean_N1 = (gradients[0] @ weight_E)[..., None] * scale_N1 / len(weight_E)
        return to_inputs_NE.add_(through_mean_N1), to_weight_E, None, None


def _natively(
    inputs_NE: Tensor, weight_E: Tensor, epsilon: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    outputs_NE = torch.empty_like(inputs_NE, dtype=dtype)
    scale_N = inputs_NE.new_empty(inputs_NE.numel() // len(weight_E))
    tensors = (outputs_NE, scale_N, inputs_NE, weight_E)
    library.call(dtype, "normalize", *tensors, float(epsilon), len(scale_N), len(weight_E))
    return outputs_NE, scale_N


class _NativeRmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        outputs_NE, scale_N = _natively(*arguments)
        ctx.save_for_backward(scale_N, *arguments[:2])
        return outputs_NE

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        scale_N, inputs_NE, weight_E = saved = ctx.saved_tensors
        to_inputs_NE, gradient_NE = torch.empty_like(inputs_NE), gradients[0].contiguous()
        by_thread = weight_E.new_zeros((torch.get_num_threads(), len(weight_E)))
        tensors = (to_inputs_NE, by_thread, len(by_thread), gradient_NE, *saved)
        library.call(gradient_NE.dtype, "normalize_backward", *tensors, len(scale_N), len(weight_E))
        return to_inputs_NE, by_thread.sum(0), None, None
