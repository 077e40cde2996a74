"""Joins operators into one kernel: all of a marked region, or as torch.compile would."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from .._simulator.messages import Native
from .allocations import Allocation, Allocations
from .kernels import Call, bytes_type, distinct_bytes, native, types_of
from .math_kernels import math_kernel


class FusedRegion:
    """Collects calls into one kernel, which reads outside tensors once and writes what survives."""

    def __init__(self) -> None:
        self._parts: list[Native] = []
        #: By address and size, so that a tensor that is read twice counts once.
        self._inputs: dict[tuple[int, int], Native] = {}
        #: By storage. A temporary drops out of this when it is freed.
        self._written_bytes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def add(self, call: Call) -> None:
        if (part := math_kernel(call)) is not None:
            self._parts.append(part)
        for tensor, kind in zip(call.inputs, types_of(call.inputs), strict=True):
            if tensor.untyped_storage() not in self._written_bytes:
                self._inputs[tensor.data_ptr(), distinct_bytes(tensor)] = kind
        for tensor in call.outputs:
            storage = tensor.untyped_storage()
            written = self._written_bytes.get(storage, 0) + distinct_bytes(tensor)
            self._written_bytes[storage] = min(written, storage.nbytes())

    def kernel(self) -> Native:
        outputs = [bytes_type(size) for size in self._written_bytes.values()]
        return native("Fused", self._parts, list(self._inputs.values()), outputs)


class CompiledKernel:
    """Pointwise operators and reductions in a row, which Inductor would make one kernel.

    A result reaches memory only if something outside the kernel reads it. One that autograd merely
    saves is computed again in the backward pass, so what it was computed from is kept in its place.
    """

    def __init__(self, allocations: Allocations, site: int, is_forward: bool) -> None:
        self._allocations = allocations
        self.site, self.is_forward = site, is_forward
        self._results: dict[Allocation, None] = {}
        self._read_bytes: dict[Allocation, int] = {}
        self._written_bytes: dict[Allocation, int] = {}

    def add(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """The call's tensors have those allocations, or None if they are on the host."""
        sources: dict[int, Any] = {}
        for tensor, allocation in zip(call.inputs, inputs, strict=True):
            if allocation is None:
                continue
            if allocation.sources is None or (self.is_forward and allocation not in self._results):
                self.keep(allocation)
                self._read(allocation, distinct_bytes(tensor))
                sources[id(tensor.untyped_storage())] = tensor.untyped_storage()
                continue
            # The input is not in memory. If an earlier kernel made it, this one recomputes it.
            sources |= allocation.sources
            for storage in () if allocation in self._results else allocation.sources.values():
                if (source := self._allocations.find(storage)) is not None:
                    self._read(source, min(source.size_bytes, distinct_bytes(tensor)))
        for tensor, allocation in zip(call.outputs, outputs, strict=True):
            if allocation is None:
                continue
            if allocation.sources is not None or allocation not in inputs:
                allocation.sources = sources
                self._results[allocation] = None
            else:
                self._written_bytes[allocation] = distinct_bytes(tensor)

    def keep(self, allocation: Allocation) -> None:
        """The kernel writes that result to memory, unless it is there already."""
        if allocation.sources is not None:
            self._allocations.materialise(allocation)
            self._written_bytes[allocation] = allocation.size_bytes

    def kernel(self, needed: Iterable[Allocation] | None) -> Native:
        """`needed` are the results that are read next. Without it, all that live are kept."""
        for allocation in needed if needed is not None and self.is_forward else self._results:
            self.keep(allocation)
        sizes = (self._read_bytes.values(), self._written_bytes.values())
        return native("Fused", (), *([bytes_type(size) for size in each] for each in sizes))

    def _read(self, allocation: Allocation, size_bytes: int) -> None:
        self._read_bytes[allocation] = max(size_bytes, self._read_bytes.get(allocation, 0))
