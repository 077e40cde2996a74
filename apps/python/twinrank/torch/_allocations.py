"""Writes the lifetimes of a rank's storages into its trace."""

import weakref
from dataclasses import dataclass
from typing import Any

import torch

from ._kernels import TRACE_DTYPES
from ._simulator.messages import Link


@dataclass
class _Allocation:
    dtype: Any
    size_bytes: int
    is_freed: bool = False
    #: How many were recorded before it, once it has been recorded.
    number: int | None = None


class Allocations:
    """Follows the storages that a rank has touched.

    A storage can be freed on any thread and at any time, but only the rank's own thread may write
    the trace. So changes are queued, and `record` writes them. A storage that comes and goes
    between two such calls, as a fused region's temporaries do, never reaches the trace.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._recorded = 0
        #: By the storage's id. The weak reference must be kept for its callback to be called.
        self._live: dict[int, tuple[weakref.ref[Any], _Allocation]] = {}
        self._made: list[_Allocation] = []
        self._freed: list[_Allocation] = []

    def see(self, tensor: Any) -> None:
        storage = tensor.untyped_storage()
        key = id(storage)
        watcher, known = self._live.get(key) or (
            weakref.ref(storage, lambda _: self._free(key)),
            None,
        )
        if known is not None:
            if known.size_bytes == storage.nbytes():
                return
            # The storage has been resized, as FSDP does to free its gathered weights.
            self._free(key)
        allocation = _Allocation(tensor.dtype, storage.nbytes())
        self._live[key] = watcher, allocation
        self._made.append(allocation)

    def record(self) -> bool:
        """Writes the changes as of the next step, and says whether any was an allocation."""
        while self._freed:
            if (number := self._freed.pop().number) is not None:
                self._link.tell("record_free", number)
        made, self._made = [each for each in self._made if not each.is_freed], []
        for allocation in made:
            dtype = allocation.dtype
            if dtype not in TRACE_DTYPES or allocation.size_bytes % dtype.itemsize:
                dtype = torch.uint8
            elements = allocation.size_bytes // dtype.itemsize
            self._link.tell("record_allocation", TRACE_DTYPES[dtype], elements)
            allocation.number = self._recorded
            self._recorded += 1
        return bool(made)

    def _free(self, key: int) -> None:
        _, allocation = self._live.pop(key)
        allocation.is_freed = True
        self._freed.append(allocation)
