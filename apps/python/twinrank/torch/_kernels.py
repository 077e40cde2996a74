"""Describes a torch operator as one of a trace's kernels: its kind, shapes and types.

What a kernel costs is decided in C++, by the same formulas that price descriptions.
"""

import functools
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._native import all_dtypes, working_floats
from ._private import Operator
from ._simulator.messages import Native


def _native(kind: str, *arguments: Any) -> Native:
    """Lists and shapes become tuples, so that equal kernels are made only once."""
    listed = (tuple(each) if isinstance(each, list | torch.Size) else each for each in arguments)
    return Native(kind, tuple(listed))


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: The types that a trace can name. It holds a tensor of any other type as bytes.
TRACE_DTYPES = {getattr(torch, name): name for name in all_dtypes() if hasattr(torch, name)}
#: The cost model has a rate for each of these. Arithmetic in any other type is priced as float32.
_WORKING_FLOATS = frozenset(working_floats())
_MOST_AXES = 8

#: For each GEMM, the position of its left operand among the arguments. The right one follows it.
_GEMMS = {"mm": 0, "bmm": 0, "addmm": 1, "addmm_": 1, "baddbmm": 1, "baddbmm_": 1, "addbmm": 1}
#: The fused kernels of the CPU and of CUDA start so, forward and backward.
_ATTENTION = tuple(
    f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")
)
#: These operators launch no kernel, though they are not views.
_HOST_ONLY = _names(
    "empty empty_like empty_strided new_empty new_empty_strided _unsafe_view _local_scalar_dense "
    "resize_ set_ scalar_tensor unsafe_split unsafe_chunk is_same_size record_stream"
)
#: The first operand of these is the table that they index.
_GATHERS = _names("embedding index index_select gather")
_SCATTERS = _names(
    "index_add_ index_copy_ index_put_ _index_put_impl_ scatter_ scatter_add_ scatter_reduce_"
)
#: These never read their first operand.
_OVERWRITING = _names(
    "copy_ fill_ zero_ normal_ uniform_ random_ bernoulli_ zeros_like ones_like full_like "
    "rand_like randn_like new_zeros new_ones new_full"
)


@dataclass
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
        return self.name not in _HOST_ONLY and any(x.numel() for x in self.outputs or self.inputs)


def _distinct_shape(tensor: Any) -> tuple[int, ...]:
    """The shape without broadcasting, as an expanded dimension is in memory only once."""
    strides = zip(tensor.shape, tensor.stride(), strict=True)
    return tuple(size if stride or not size else 1 for size, stride in strides)


def _distinct_bytes(tensor: Any) -> int:
    return int(tensor.itemsize * math.prod(_distinct_shape(tensor)))


@functools.lru_cache(maxsize=4096)
def _tensor_type(dtype: Any, shape: tuple[int, ...]) -> Native:
    if dtype not in TRACE_DTYPES:
        dtype, shape = torch.uint8, (*shape, dtype.itemsize)
    return _native(
        "TensorType", TRACE_DTYPES[dtype], shape if len(shape) <= _MOST_AXES else [math.prod(shape)]
    )


def _types_of(tensors: Sequence[Any]) -> list[Native]:
    return [_tensor_type(tensor.dtype, _distinct_shape(tensor)) for tensor in tensors]


def _math_dtype(call: Call) -> str:
    name = str(call.inputs[0].dtype).removeprefix("torch.")
    return name if name in _WORKING_FLOATS else "float32"


def _gemm(call: Call) -> Native | None:
    a, b = call.args[_GEMMS[call.name] : _GEMMS[call.name] + 2]
    count, m, n, k = math.prod(a.shape[:-2]), a.shape[-2], b.shape[-1], a.shape[-1]
    return _native("Gemm", _math_dtype(call), count, m, n, k) if all((count, m, n, k)) else None


def _attention(call: Call) -> Native | None:
    given = call.operator.by_name(call.args, call.kwargs)
    q, k, is_backward = given["query"], given["key"], call.name.endswith("backward")
    if not (q.numel() and k.shape[2]):
        return None
    return _native(
        "Attention", _math_dtype(call), q.shape, k.shape, bool(given["is_causal"]), is_backward
    )


def _convolution(call: Call) -> Native:
    if call.name == "convolution":
        x, weight, y = call.args[0], call.args[1], call.outputs[0]
        is_transposed, passes = call.args[6], 1
    else:
        y, x, weight = call.args[:3]
        # The mask says which gradients are wanted: the input's, the weight's and the bias's.
        is_transposed, passes = call.args[7], sum(call.args[10][:2])
    activation = x if is_transposed else y
    inputs, outputs = _types_of(call.inputs), _types_of(call.outputs)
    return _native(
        "Convolution", _math_dtype(call), activation.shape, weight.shape, passes, inputs, outputs
    )


def _math_kernel(call: Call) -> Native | None:
    """None for any other operator, and for a GEMM or attention that has nothing to multiply."""
    if not call.inputs:
        return None
    if call.name in _GEMMS:
        return _gemm(call)
    if call.name.startswith(_ATTENTION):
        return _attention(call)
    return _convolution(call) if call.name in ("convolution", "convolution_backward") else None


def kernel_of(call: Call) -> Native:
    if (kernel := _math_kernel(call)) is not None:
        return kernel
    inputs, outputs = _types_of(call.inputs), _types_of(call.outputs)
    if call.name in _GATHERS:
        return _native("Gather", inputs[1:], outputs)
    if call.name in _SCATTERS:
        return _native("Scatter", inputs[1:], outputs)
    return _native("Elementwise", inputs[1:] if call.name in _OVERWRITING else inputs, outputs)


class FusedRegion:
    """Collects calls into one kernel, which reads outside tensors once and writes what survives."""

    def __init__(self) -> None:
        self._parts: list[Native] = []
        #: By address and size, so that a tensor that is read twice counts once.
        self._inputs: dict[tuple[int, int], Native] = {}
        #: By storage. A temporary drops out of this when it is freed.
        self._written_bytes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def add(self, call: Call) -> None:
        if (part := _math_kernel(call)) is not None:
            self._parts.append(part)
        for tensor, kind in zip(call.inputs, _types_of(call.inputs), strict=True):
            if tensor.untyped_storage() not in self._written_bytes:
                self._inputs[tensor.data_ptr(), _distinct_bytes(tensor)] = kind
        for tensor in call.outputs:
            storage = tensor.untyped_storage()
            written = self._written_bytes.get(storage, 0) + _distinct_bytes(tensor)
            self._written_bytes[storage] = min(written, storage.nbytes())

    def kernel(self) -> Native:
        outputs = [_native("TensorType", "uint8", [size]) for size in self._written_bytes.values()]
        return _native("Fused", self._parts, list(self._inputs.values()), outputs)
