"""Quantising to FP8 in PyTorch, and a linear layer that does so in both passes."""

from typing import Any, TypeAlias

import torch
from torch.nn import functional

from .problem import Code, Tensor

BLOCK = 128
#: The rows and columns that share a scale. None stands for all of them.
Tile: TypeAlias = tuple[int | None, int | None]

#: For each recipe, the tiles of an activation or a gradient, and those of a weight.
RECIPES: dict[str, tuple[Tile, Tile]] = {
    "tensorwise": ((None, None), (None, None)),
    "rowwise": ((1, None), (1, None)),
    "blockwise": ((1, BLOCK), (BLOCK, BLOCK)),
}
#: The bugs that `float8_linear` can have.
QUANTIZING_BUGS = ("e5m2 for e4m3", "a stale scale saturates")


def scale_of_each(scales: Tensor, shape: Any) -> Tensor:
    """Repeats each tile's scale over the tile, in a matrix of this shape."""
    for axis, size in enumerate(shape):
        if scales.shape[axis] not in (1, size):
            scales = scales.repeat_interleave(BLOCK, axis).narrow(axis, 0, size)
    return scales.expand(shape)


def quantized(x: Tensor, dtype: Any, tile: Tile, range_used: float = 1) -> tuple[Tensor, Tensor]:
    """A matrix's FP8 values and scales. Values above `range_used` of a tile's largest saturate."""
    size = [side or whole for side, whole in zip(tile, x.shape, strict=True)]
    amax = functional.max_pool2d(x.abs()[None], size, ceil_mode=True)[0]
    largest = torch.finfo(dtype).max
    scales = (amax * range_used / largest).clamp(min=1e-30)
    return (x / scale_of_each(scales, x.shape)).clamp(-largest, largest).to(dtype), scales


def _round_trip(x: Tensor, tile: Tile, code: Code) -> Tensor:
    if x.numel() == 0:
        return x.float()
    dtype = torch.float8_e5m2 if code.bug == "e5m2 for e4m3" else torch.float8_e4m3fn
    range_used = 0.5 if code.bug == "a stale scale saturates" else 1
    values, scales = quantized(x.float(), dtype, tile, range_used)
    return values.float() * scale_of_each(scales, x.shape)


class _Float8Linear(torch.autograd.Function):  # type: ignore[misc]
    """Each of the three GEMMs quantises its operands along its own K, and sums in float32."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, code: Code) -> Tensor:
        context.save_for_backward(x, weight)
        context.code = code
        of_rows, of_weight = RECIPES[code.style]
        return (_round_trip(x, of_rows, code) @ _round_trip(weight, of_weight, code).T).to(x.dtype)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        (x, weight), code = context.saved_tensors, context.code
        of_rows, of_weight = RECIPES[code.style]
        grad_x = _round_trip(grad, of_rows, code) @ _round_trip(weight.T, of_weight, code).T
        grad_weight = _round_trip(grad.T, of_rows, code) @ _round_trip(x.T, of_rows, code).T
        return grad_x.to(x.dtype), grad_weight.to(x.dtype), None


def float8_linear(x: Tensor, weight: Tensor, bias: Tensor | None, code: Code) -> Tensor:
    """As `functional.linear`, in the recipe that `code.style` names."""
    y = _Float8Linear.apply(x, weight, code)
    return y if bias is None else y + bias
