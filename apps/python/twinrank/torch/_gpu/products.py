"""CPU bodies for the forms of GEMMs and histograms that only CUDA has.

Each multiplies the scaled values in float32, so it has a GPU's meaning but not its last bits.
"""

from collections.abc import Callable
from typing import Any

import torch

from .._patching import unsupported
from .._private import Arguments

_BLOCK = 128


def _dequantised(x: Any, scale: Any) -> Any:
    """`x` is [..., rows, K]. Its scales are for all of it, each row, or each block."""
    if "float8" not in str(x.dtype) or scale.dtype != torch.float32:
        unsupported(f"a scaled GEMM of {x.dtype} with {scale.dtype} scales", "use FP8 and float32")
    scale = scale.reshape(1, 1) if scale.numel() == 1 else scale
    for axis in (-2, -1):
        if scale.shape[axis] not in (1, x.shape[axis]):
            scale = scale.repeat_interleave(_BLOCK, axis).narrow(axis, 0, x.shape[axis])
    return x.float() * scale


def _finished(product: Any, given: Arguments, default_dtype: Any) -> Any:
    if given.get("bias") is not None:
        product = product + given["bias"]
    return product.to(given["out_dtype"] or default_dtype)


def _scaled_mm(given: Arguments) -> Any:
    a = _dequantised(given["self"], given["scale_a"])
    b = _dequantised(given["mat2"].mT, torch.atleast_2d(given["scale_b"]).mT).mT
    return _finished(a @ b, given, given["self"].dtype)


def _grouped(a: Any, b: Any, offsets: Any) -> Any:
    """A 2-D operand is cut at the offsets. Rows past the last offset are not written."""
    if offsets is None:
        return a @ b
    ends = offsets.tolist()
    spans = [slice(*span) for span in zip([0, *ends], ends, strict=False)]
    if a.dim() == b.dim():
        return torch.stack([a[:, span] @ b[span] for span in spans])
    if b.dim() == 2:
        return _grouped(b.mT, a.mT, offsets).mT.contiguous()
    product = a.new_full((len(a), b.shape[-1]), torch.nan)
    for span, weight in zip(spans, b, strict=True):
        product[span] = a[span] @ weight
    return product


def _scaled_grouped_mm(given: Arguments) -> Any:
    a, b, offsets = given["self"], given["mat2"], given["offs"]
    scale_a, scale_b = given["scale_a"], given["scale_b"]
    if scale_a.dtype != torch.float32:
        unsupported(f"a grouped GEMM with {scale_a.dtype} scales", "use a float32 for each row")
    if a.dim() == b.dim() == 2:
        # Each group has its own scales for the same rows and columns.
        groups = len(offsets)
        scales = scale_a.view(groups, -1, 1) * scale_b.view(groups, 1, -1)
        product = _grouped(a.float(), b.float(), offsets) * scales
    else:
        product = _grouped(
            a.float() * scale_a[..., None], b.float() * scale_b[..., None, :], offsets
        )
    return _finished(product, given, torch.bfloat16)


def _histc(given: Arguments) -> Any:
    x = given["self"]
    wide = x if x.is_floating_point() else x.double()
    return torch.histc(wide, given["bins"], given["min"], given["max"]).to(x.dtype)


def _widening_mm(given: Arguments) -> Any:
    """A GEMM with an `out_dtype`, with or without a term to add."""
    *added, a, b = (given[x] for x in ("self", "mat1", "mat2", "batch1", "batch2") if x in given)
    product = a.float() @ b.float() * given.get("alpha", 1)
    if added and given["beta"] != 0:
        product += given["beta"] * added[0]
    if "out" in given:
        return given["out"].resize_(product.shape).copy_(product)
    return product.to(given["out_dtype"])


#: Each gets the operator's arguments by name.
BODIES: dict[Any, Callable[[Arguments], Any]] = {
    torch.ops.aten._scaled_mm.default: _scaled_mm,
    torch.ops.aten._scaled_grouped_mm.default: _scaled_grouped_mm,
    torch.ops.aten.histc.default: _histc,
    **{
        getattr(getattr(torch.ops.aten, name), overload): _widening_mm
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for overload in ("dtype", "dtype_out")
    },
}
