"""Writes the lifetimes of a rank's storages into its trace, and what each is for."""

import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from .kernels import TRACE_DTYPES
from .steps import Steps


class Use(NamedTuple):
    #: One of the trace's kinds of memory, such as "activations".
    kind: str
    #: The number of the module's name in the trace.
    module: int | None


@dataclass(eq=False, slots=True)
class Allocation:
    dtype: Any
    size_bytes: int
    use: Use
    stream: int
    is_freed: bool = False
    #: How many were recorded before it, once it has been recorded.
    number: int | None = None
    #: Set while compiled code would not keep it in memory: the storages that it is computed from.
    sources: dict[int, Any] | None = field(default=None, repr=False)


class Allocations:
    """Follows the storages that a rank has touched.

    A storage can be freed on any thread and at any time, but only the rank's own thread may write
    the trace. So changes are queued until `write_changes`. A storage that comes and goes
    between two calls of that, as a fused region's temporaries do, never reaches the trace.
    """

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._recorded = 0
        #: By the storage's id. The weak reference must be kept for its callback to be called.
        self._live: dict[int, tuple[weakref.ref[Any], Allocation]] = {}
        self._made: list[Allocation] = []
        self._freed: list[Allocation] = []

    def find(self, storage: Any) -> Allocation | None:
        known = self._live.get(id(storage))
        return None if known is None else known[1]

    def track(self, storage: Any, dtype: Any, use: Use) -> Allocation:
        """`dtype` and `use` count only if the storage is new."""
        key, size_bytes = id(storage), storage.nbytes()
        if (known := self._live.get(key)) is None:
            watcher = weakref.ref(storage, lambda _: self._free(key))
        else:
            watcher, earlier = known
            if earlier.size_bytes == size_bytes:
                return earlier
            # The storage has been resized, as FSDP does to free its gathered weights.
            self._free(key)
            dtype = earlier.dtype
        allocation = Allocation(dtype, size_bytes, use, self._steps.current_stream())
        self._live[key] = watcher, allocation
        if size_bytes:
            self._made.append(allocation)
        return allocation

    def materialise(self, allocation: Allocation) -> None:
        allocation.sources = None
        self._made.append(allocation)

    def label(self, allocation: Allocation, use: Use) -> None:
        if allocation.use != use:
            allocation.use = use
            if allocation.number is not None:
                self._steps.add("set_use", allocation.number, *use, allocation.stream)

    def write_changes(self) -> bool:
        """Writes the changes as of the next step, and says whether any was an allocation."""
        while self._freed:
            if (number := self._freed.pop().number) is not None:
                self._steps.add("free", number)
        recorded_before, made, self._made = self._recorded, self._made, []
        for each in made:
            if each.is_freed or each.sources is not None or each.number is not None:
                continue
            dtype = each.dtype
            if dtype not in TRACE_DTYPES or each.size_bytes % dtype.itemsize:
                dtype = torch.uint8
            elements = each.size_bytes // dtype.itemsize
            each.number = self._recorded
            self._recorded += 1
            self._steps.add(
                "allocate", each.number, TRACE_DTYPES[dtype], elements, *each.use, each.stream
            )
        return self._recorded > recorded_before

    def _free(self, key: int) -> None:
        _, allocation = self._live.pop(key)
        allocation.is_freed, allocation.sources = True, None
        self._freed.append(allocation)
