"""Writes what a rank computes and allocates into its trace, operator by operator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._allocations import Allocations
from ._kernels import Call, FusedRegion, kernel_of
from ._private import DispatchMode, Operator
from ._simulator.messages import Link, Site
from ._sites import find_site
from ._watcher import tensors_in


def _site_named(name: str) -> Site:
    return find_site(name)._replace(call=name)


class Recorder(DispatchMode):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link
        self._allocations = Allocations(link)
        self._open_regions = 0
        self._region: FusedRegion | None = None

    def observe(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        result = operator.function(*args, **kwargs)
        if operator.is_view:
            return result
        inputs, outputs = tensors_in([*args, *kwargs.values()]), tensors_in(result)
        for tensor in inputs + outputs:
            self._allocations.see(tensor)
        call = Call(operator, args, kwargs, inputs, outputs)
        # The process group records communication itself.
        launches_kernel = not operator.is_communication and call.launches_kernel()
        if not self._open_regions:
            self._record(call, launches_kernel)
        elif launches_kernel:
            self._region = self._region or FusedRegion()
            self._region.add(call)
        return result

    def _record(self, call: Call, launches_kernel: bool) -> None:
        has_allocated = self._allocations.record()
        if launches_kernel:
            self._link.tell("record_kernel", _site_named(call.name), kernel_of(call), False)
        elif has_allocated:
            self._link.tell("record_allocation_step", _site_named(call.name))

    def record_wait(self, channel: int, calls: int, is_timed: bool) -> None:
        self._link.tell("record_wait", _site_named("wait"), channel, calls, is_timed)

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
            self._link.tell("record_kernel", _site_named("fused region"), region.kernel(), True)
