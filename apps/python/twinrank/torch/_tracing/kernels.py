"""Describes a torch operator as one of a trace's kernels: its kind, shapes and types.

What a kernel costs is decided in C++, by the same formulas that price descriptions.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..._native import all_dtypes
from .._private import Operator, tensors_in
from .._simulator.messages import Native


def native(kind: str, *arguments: Any) -> Native:
    """Lists and shapes become tuples, so that equal kernels are made only once."""
    listed = (tuple(each) if isinstance(each, list | torch.Size) else each for each in arguments)
    return Native(kind, tuple(listed))


#: The types that a trace can name. It holds a tensor of any other type as bytes.
TRACE_DTYPES = {getattr(torch, name): name for name in all_dtypes() if hasattr(torch, name)}
_MOST_AXES = 8

#: The first operand of all these is the table that they index.
_LOOKUPS = frozenset(("embedding", "index", "index_select"))
_GATHERS = _LOOKUPS | {"gather", "nll_loss_forward"}
_SCATTERS = frozenset(("index_add_", "index_copy_", "index_put_", "_index_put_impl_")) | {
    "scatter_",
    "scatter_add_",
    "scatter_reduce_",
}


@dataclass(slots=True)
class Call:
    """One call of an operator, and the dense CPU tensors among its arguments and results."""

    operator: Operator
    args: Sequence[Any]
    kwargs: dict[str, Any]
    inputs: list[Any]
    outputs: list[Any]

    @property
    def name(self) -> str:
        return self.operator.name

    def launches_kernel(self) -> bool:
        return self.operator.launches_kernel and any(x.numel() for x in self.outputs or self.inputs)


def _distinct_shape(tensor: Any) -> tuple[int, ...]:
    """The shape without broadcasting, as an expanded dimension is in memory only once."""
    if 0 not in (steps := tensor.stride()):
        return tuple(tensor.shape)
    strides = zip(tensor.shape, steps, strict=True)
    return tuple(size if stride or not size else 1 for size, stride in strides)


def distinct_bytes(tensor: Any) -> int:
    return int(tensor.itemsize * math.prod(_distinct_shape(tensor)))


@functools.lru_cache(maxsize=4096)
def _tensor_type(dtype: Any, shape: tuple[int, ...]) -> Native:
    if dtype not in TRACE_DTYPES:
        dtype, shape = torch.uint8, (*shape, dtype.itemsize)
    return native(
        "TensorType", TRACE_DTYPES[dtype], shape if len(shape) <= _MOST_AXES else [math.prod(shape)]
    )


def types_of(tensors: Sequence[Any]) -> list[Native]:
    return [_tensor_type(tensor.dtype, _distinct_shape(tensor)) for tensor in tensors]


def bytes_type(size_bytes: int) -> Native:
    return _tensor_type(torch.uint8, (size_bytes,))


def is_indexing(name: str) -> bool:
    """Whether the operator indexes a table that must be in memory, even in compiled code.

    The other gathers need none: Inductor fuses a loss's choice of logits with what computes them.
    """
    return name in _SCATTERS or name in _LOOKUPS


def memory_bound_kernel(call: Call) -> Native:
    inputs, outputs = types_of(call.inputs), types_of(call.outputs)
    if call.name in _GATHERS:
        return native("Gather", inputs[1:], outputs)
    if call.name in _SCATTERS:
        return native("Scatter", inputs[1:], outputs)
    # The `out` arguments come last.
    end = len(inputs) - len(tensors_in(call.kwargs.get("out")))
    return native("Elementwise", inputs[call.operator.unread_tensors(call.args) : end], outputs)
