"""CPU bodies for CUDA's fused RMSNorm. The CPU's own is several operators, which keep float32."""

from collections.abc import Callable
from typing import Any

import torch

from .._private import Arguments


def _widened(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _axes(given: Arguments) -> list[int]:
    return list(range(-len(given["normalized_shape"]), 0))


def _forward(given: Arguments) -> tuple[Any, Any]:
    x, weight = _widened(given["input"]), given["weight"]
    eps = torch.finfo(x.dtype).eps if given["eps"] is None else given["eps"]
    rstd = (x.square().mean(_axes(given), keepdim=True) + eps).rsqrt()
    y = x * rstd if weight is None else x * rstd * weight
    return y.to(given["input"].dtype).contiguous(), rstd.contiguous()


def _backward(given: Arguments) -> tuple[Any, Any]:
    gradient, rstd, weight = _widened(given["grad_out"]), given["rstd"], given["weight"]
    normalised = _widened(given["input"]) * rstd
    grad_input = grad_weight = None
    if given["output_mask"][0]:
        pull = gradient if weight is None else gradient * weight
        along = (pull * normalised).mean(_axes(given), keepdim=True)
        grad_input = ((pull - normalised * along) * rstd).to(given["input"].dtype).contiguous()
    if given["output_mask"][1] and weight is not None:
        grad_weight = (gradient * normalised).reshape(-1, *weight.shape).sum(0).to(weight.dtype)
    return grad_input, grad_weight


#: Each gets the operator's arguments by name.
BODIES: dict[Any, Callable[[Arguments], Any]] = {
    torch.ops.aten._fused_rms_norm.default: _forward,
    torch.ops.aten._fused_rms_norm_backward.default: _backward,
}
