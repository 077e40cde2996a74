"""Quantises a tensor to FP8 with the simulator's own kernel."""

from typing import Any, Literal

from . import _native
from ._parameters import to_value
from ._tensors import Tensor, from_native, is_torch, to_native


def quantize(
    x: Tensor,
    dtype: Any = "float8_e4m3fn",
    *,
    scaling: Literal[
        "tensorwise", "rowwise", "blockwise_1x128", "blockwise_128x128"
    ] = "tensorwise",
    power_of_two_scales: bool = False,
    scales: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the FP8 cast of `x / scales`, and the float32 scales.

    `x` is [..., rows, columns]. Unless `scales` is given, each scale maps the largest magnitude
    among its elements to the format's largest value.
    """
    results = _native.quantize(
        to_native(x),
        str(to_value("dtype", dtype)),
        str(scaling),
        bool(power_of_two_scales),
        None if scales is None else to_native(scales),
    )
    return from_native(results["values"], is_torch(x)), from_native(results["scales"], is_torch(x))
