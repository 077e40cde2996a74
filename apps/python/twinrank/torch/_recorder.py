"""Writes what a rank computes and allocates into its trace, operator by operator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._native import HostedRank
from ._allocations import Allocations
from ._kernels import Call, FusedRegion, kernel_of
from ._private import DispatchMode, qualified_name
from ._sites import find_site


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and value.is_cpu:
            yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


class Recorder(DispatchMode):
    def __init__(self, native: HostedRank) -> None:
        super().__init__()
        self.unfused_operations = 0
        self._native = native
        self._allocations = Allocations(native)
        self._open_regions = 0
        self._region: FusedRegion | None = None

    def observe(self, operation: Any, args: Any, kwargs: Any) -> Any:
        result = operation(*args, **kwargs)
        library, _, name = qualified_name(operation).partition("::")
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return result
        inputs, outputs = list(_tensors_in([*args, *kwargs.values()])), list(_tensors_in(result))
        for tensor in inputs + outputs:
            self._allocations.see(tensor)
        call = Call(name, args, kwargs, inputs, outputs)
        # The process group records communication itself.
        launches_kernel = "c10d" not in library and call.launches_kernel()
        if not self._open_regions:
            self._record(call, launches_kernel)
        elif launches_kernel:
            self._region = self._region or FusedRegion()
            self._region.add(call)
        return result

    def _record(self, call: Call, launches_kernel: bool) -> None:
        has_allocated = self._allocations.record()
        if launches_kernel:
            self.unfused_operations += 1
            self.name_next_step(call.name)
            self._native.record_kernel(kernel_of(call))
        elif has_allocated:
            _, file, line = find_site(call.name)
            self._native.record_allocation_step(call.name, file, line)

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
        """Ends the fused kernel, if one is open. Communication does so even inside a region."""
        region, self._region = self._region, None
        if region is not None:
            self._allocations.record()
            self.name_next_step("fused region")
            self._native.record_kernel(region.kernel())
