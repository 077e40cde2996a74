"""Reads and checks the arguments of a process group's calls."""

from collections.abc import Sequence
from typing import Any

import torch

from .._native import InputError, Reduction
from ._buffers import Buffer, can_be_added
from ._patching import unsupported

_REDUCTIONS = {
    "SUM": Reduction.sum,
    "AVG": Reduction.mean,
    "MAX": Reduction.max,
    "MIN": Reduction.min,
    "PRODUCT": Reduction.product,
}


def operator_name(operator: Any) -> str:
    return "SUM" if operator is None else str(getattr(operator, "op", operator).name)


def reduction_of(name: str, buffer: Buffer) -> Reduction:
    if name not in _REDUCTIONS:
        unsupported(f"ReduceOp.{name}", f"use one of {', '.join(_REDUCTIONS)}")
    if not can_be_added(buffer.dtype):
        unsupported(f"reducing {buffer.dtype}", "convert it to a wider type")
    if buffer.dtype == torch.bool or buffer.dtype.is_complex:
        allowed = ("SUM", "AVG") if buffer.dtype.is_complex else ("SUM", "MAX", "MIN", "PRODUCT")
        if name not in allowed:
            unsupported(f"ReduceOp.{name} of {buffer.dtype}", f"use one of {', '.join(allowed)}")
    # A sum of booleans is their `or`.
    return Reduction.max if (buffer.dtype, name) == (torch.bool, "SUM") else _REDUCTIONS[name]


def root_of(options: Any) -> int:
    return int(getattr(options, "rootRank", options or 0))


def listed(tensors: Any) -> Sequence[Any]:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def require_fit(call: str, result: Buffer, source: Buffer, count: int) -> None:
    if result.dtype != source.dtype or result.count != count:
        raise InputError(
            f"{call}: the result is {source.element_name}[{count}], but its buffer is "
            f"{result.element_name}[{result.count}]; give one of the result's type and size"
        )


def split_counts(role: str, tensor: Any, given: Sequence[int] | None, parts: int) -> list[int]:
    """From rows to the simulator's elements."""
    rows = tensor.shape[0] if tensor.dim() > 0 else 1
    splits = [] if given is None else [int(split) for split in given]
    if not splits and rows % parts != 0:
        raise InputError(
            f"all_to_all_single: the {role}'s {rows} rows do not divide among {parts} ranks; "
            "pad them, or give split sizes"
        )
    splits = splits or [rows // parts] * parts
    if len(splits) != parts or sum(splits) != rows or min(splits) < 0:
        raise InputError(
            f"all_to_all_single: the {role}'s split sizes are {splits!s:.200}; give {parts} "
            f"sizes that add up to its {rows} rows"
        )
    row_count = Buffer([tensor]).count // max(rows, 1)
    return [split * row_count for split in splits]
