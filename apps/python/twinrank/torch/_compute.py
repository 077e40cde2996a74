"""Tells the cost model what a rank computes, operation by operation."""

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from .._native import HostedRank
from ._private import DispatchMode, qualified_name
from ._sites import find_site


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PRICED_TYPES = {torch.bfloat16: "bfloat16", torch.float16: "float16"}
#: The position of the left operand. The right one follows it.
_PRODUCTS = {"mm": 0, "bmm": 0, "addmm": 1, "addmm_": 1, "baddbmm": 1, "baddbmm_": 1, "addbmm": 1}
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
#: They launch no kernel, though they are not views.
_FREE = _names(
    "empty empty_like empty_strided new_empty new_empty_strided _unsafe_view _local_scalar_dense "
    "resize_ set_ scalar_tensor unsafe_split unsafe_chunk is_same_size record_stream"
)
#: They touch only as much of their first operand as they have other data.
_SPARING = _names(
    "embedding index index_select gather index_add_ index_copy_ index_put_ _index_put_impl_ "
    "scatter_ scatter_add_ scatter_reduce_"
)
#: They do not read their first operand.
_OVERWRITING = _names(
    "copy_ fill_ zero_ normal_ uniform_ random_ bernoulli_ zeros_like ones_like full_like "
    "rand_like randn_like new_zeros new_ones new_full"
)


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and value.is_cpu:
            yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


def _distinct_bytes(tensor: Any) -> int:
    """An expanded dimension is read once."""
    strides = zip(tensor.shape, tensor.stride(), strict=True)
    return int(tensor.itemsize * math.prod(size for size, stride in strides if stride or not size))


def _type_name(tensor: Any) -> str:
    return _PRICED_TYPES.get(tensor.dtype, "float32")


def _convolution_flops(name: str, args: Any, outputs: list[Any]) -> float:
    if name == "convolution":
        is_transposed, passes = args[6], 1
        x, weight, y = args[0], args[1], outputs[0]
    elif name == "convolution_backward":
        is_transposed, passes = args[7], sum(args[10][:2])
        y, x, weight = args[:3]
    else:
        return 0
    return float(2 * passes * (x if is_transposed else y).numel() * math.prod(weight.shape[1:]))


def _product_sizes(name: str, args: Any) -> tuple[int, int, int, int]:
    """How many, and their m, n and k."""
    a, b = args[_PRODUCTS[name] : _PRODUCTS[name] + 2]
    return math.prod(a.shape[:-2]), a.shape[-2], b.shape[-1], a.shape[-1]


def _attention_call(name: str, args: Any, kwargs: Any) -> tuple[Any, Any, bool, bool]:
    """Its queries and keys, whether it is causal, and whether it is the backward pass."""
    is_backward = name != _ATTENTION
    causal_at = 7 if is_backward else 4
    is_causal = args[causal_at] if len(args) > causal_at else kwargs.get("is_causal", False)
    return args[is_backward], args[is_backward + 1], is_causal, is_backward


def _flops(name: str, args: Any, kwargs: Any, outputs: list[Any]) -> float:
    """Those of products alone. Other operations are bound by memory."""
    if name in _PRODUCTS:
        return 2.0 * math.prod(_product_sizes(name, args))
    if name.startswith(_ATTENTION):
        q, k, is_causal, is_backward = _attention_call(name, args, kwargs)
        return float((10 if is_backward else 4) * q.numel() * k.shape[2] / (2 if is_causal else 1))
    return _convolution_flops(name, args, outputs)


def _traffic_bytes(name: str, inputs: list[Any], outputs: list[Any]) -> int:
    read, written = list(map(_distinct_bytes, inputs)), sum(map(_distinct_bytes, outputs))
    if name in _SPARING and name.endswith("_"):
        return sum(read[1:]) + 2 * min(max(read[1:], default=0), written)
    if name in _SPARING:
        return sum(read[1:]) + 2 * written
    return sum(read[name in _OVERWRITING :]) + written


class _Memory:
    """The bytes of the storages that a rank has touched, and that are still alive."""

    def __init__(self) -> None:
        self.peak_bytes = 0
        self._live_bytes = 0
        self._storages: dict[int, tuple[weakref.ref[Any], int]] = {}

    def see(self, tensor: Any) -> None:
        storage = tensor.untyped_storage()
        key = id(storage)
        watcher, known_bytes = self._storages.get(key) or (self._watch(storage, key), 0)
        self._storages[key] = watcher, storage.nbytes()
        self._live_bytes += storage.nbytes() - known_bytes

    def mark_peak(self) -> None:
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)

    def _watch(self, storage: Any, key: int) -> weakref.ref[Any]:
        def forget(_: object) -> None:
            self._live_bytes -= self._storages.pop(key)[1]

        return weakref.ref(storage, forget)


@dataclass
class _FusedKernel:
    """It reads what came from outside, once, and writes what outlives it."""

    flops: float = 0
    dtype: str = "float32"
    read_bytes: dict[tuple[int, int], int] = field(default_factory=dict)
    written_bytes: "weakref.WeakKeyDictionary[Any, int]" = field(
        default_factory=weakref.WeakKeyDictionary
    )

    def add(self, flops: float, inputs: list[Any], outputs: list[Any]) -> None:
        if flops > 0:
            self.flops, self.dtype = self.flops + flops, _type_name(inputs[0])
        for tensor in inputs:
            if tensor.untyped_storage() not in self.written_bytes:
                size = _distinct_bytes(tensor)
                self.read_bytes[tensor.data_ptr(), size] = size
        for tensor in outputs:
            storage = tensor.untyped_storage()
            written = self.written_bytes.get(storage, 0) + _distinct_bytes(tensor)
            self.written_bytes[storage] = min(written, storage.nbytes())

    def traffic_bytes(self) -> int:
        return sum(self.read_bytes.values()) + sum(self.written_bytes.values())


class Recorder(DispatchMode):
    def __init__(self, native: HostedRank) -> None:
        super().__init__()
        self.unfused_operations = 0
        self.memory = _Memory()
        self._native = native
        self._open_regions = 0
        self._kernel: _FusedKernel | None = None

    def observe(self, operation: Any, args: Any, kwargs: Any) -> Any:
        result = operation(*args, **kwargs)
        library, _, name = qualified_name(operation).partition("::")
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return result
        inputs, outputs = list(_tensors_in([*args, *kwargs.values()])), list(_tensors_in(result))
        for tensor in inputs + outputs:
            self.memory.see(tensor)
        if not self._open_regions:
            self.memory.mark_peak()
        if (
            name not in _FREE
            and "c10d" not in library
            and any(x.numel() for x in outputs or inputs)
        ):
            self._price(name, args, kwargs, inputs, outputs)
        return result

    def _price(
        self, name: str, args: Any, kwargs: Any, inputs: list[Any], outputs: list[Any]
    ) -> None:
        flops = _flops(name, args, kwargs, outputs) if inputs else 0
        if self._open_regions:
            self._kernel = self._kernel or _FusedKernel()
            self._kernel.add(flops, inputs, outputs)
            return
        self.unfused_operations += 1
        self.name_next_step(name)
        dtype = _type_name((inputs or outputs)[0])
        if flops > 0 and name in _PRODUCTS:
            self._native.note_products(dtype, *_product_sizes(name, args))
        elif flops > 0 and name.startswith(_ATTENTION):
            q, k, is_causal, is_backward = _attention_call(name, args, kwargs)
            self._native.note_attention(dtype, q.shape, k.shape, is_causal, is_backward)
        else:
            self._native.note_kernel(dtype, flops, _traffic_bytes(name, inputs, outputs))

    def name_next_step(self, name: str) -> None:
        _, file, line = find_site(name)
        self._native.locate(name, file, line)

    @contextmanager
    def region(self) -> Iterator[None]:
        self._open_regions += 1
        try:
            yield
        finally:
            self._open_regions -= 1
            if not self._open_regions:
                self.end_kernel()

    def end_kernel(self) -> None:
        """Communication ends one too, even inside a region."""
        kernel, self._kernel = self._kernel, None
        if kernel is not None:
            self.memory.mark_peak()
            self.name_next_step("fused region")
            self._native.note_kernel(kernel.dtype, kernel.flops, kernel.traffic_bytes())
