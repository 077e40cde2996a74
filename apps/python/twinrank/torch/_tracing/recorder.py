"""Writes what a rank computes and allocates into its trace, operator by operator."""

import bisect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..._native import WaitKind
from .. import _private
from .._private import Operator, dense_storage, tensors_in
from .._simulator.messages import Link, Native, Site
from .._sites import find_line, is_called_from
from .._streams import Clock, Streams
from .allocations import Allocation, Allocations, Use
from .fusion import CompiledKernel, FusedRegion
from .kernels import Call, is_indexing, memory_bound_kernel, native, types_of
from .math_kernels import has_flops, math_kernel, pricing_caveat
from .steps import Steps
from .uses import Uses

_UNKNOWN_USE = Use("other", None)


class Recorder:
    def __init__(self, rank: int, link: Link, streams: Streams) -> None:
        self.steps = Steps(rank, link, streams)
        self.uses = Uses(self.steps, self._label)
        #: What the script has done with values that were not computed.
        self.warnings: list[str] = []
        self._allocations = Allocations(self.steps)
        #: Until the script uses its GPU, everything is priced as if it were on one.
        self._is_on_gpu: Callable[[Any], Any] | None = None
        self._notes: set[tuple[str, str]] = set()
        self._unfused_operators = 0
        self._open_regions = self._open_compiled = 0
        self._region: FusedRegion | None = None
        self._compiled_kernel: CompiledKernel | None = None
        #: The start and the end of each range of autograd's node numbers that compiled code made.
        #: The backward pass of those nodes is compiled too.
        self._compiled_nodes: list[int] = []

    def use_gpu(self, is_on_gpu: Callable[[Any], Any]) -> None:
        """From here on, only storages for which `is_on_gpu` is true are recorded."""
        if self._is_on_gpu is None:
            self._is_on_gpu, self._allocations = is_on_gpu, Allocations(self.steps)
            self._region = self._compiled_kernel = None
            self._notes.clear()
            self.steps.add("use_gpu")

    def note(self, kind: str, text: str) -> None:
        """`kind` is "assumption", "warning", or how the operator that `text` names was priced."""
        if (kind, text) not in self._notes:
            self._notes.add((kind, text))
            self.steps.add("note", kind, text)
            self.warnings += [text] if kind == "warning" else []

    def finish(self) -> None:
        self.end_kernel()
        settings = "".join(os.environ.get(f"PYTORCH_{x}ALLOC_CONF", "") for x in ("", "CUDA_"))
        is_expandable = "expandable_segments:True" in settings.replace(" ", "")
        self.steps.add("finish", self._unfused_operators, is_expandable)
        self.steps.flush()

    # Operators.

    def record(self, operator: Operator, args: Any, kwargs: Any, inputs: Any, result: Any) -> None:
        outputs = tensors_in(result if operator.has_results else operator.written(args, kwargs))
        if not inputs and not outputs:
            self.note_valueless(operator, "meta")
            return
        call = Call(operator, args, kwargs, inputs, outputs)
        file, line, is_data_parallel = find_line()
        is_backward = _private.is_in_backward()
        # Activation checkpointing runs forward code again inside the backward pass.
        is_forward = not is_backward or torch.is_grad_enabled() or bool(self.uses.running)
        has_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
        use = self.uses.current(is_backward, is_data_parallel, has_gradient)
        read = [self._track(tensor, _UNKNOWN_USE) for tensor in inputs]
        if not is_data_parallel and self._is_compiled(call, is_backward):
            if self._compiled_kernel is not None and self._compiled_kernel.is_forward != is_forward:
                self._end_compiled_kernel(None)
            written = [self._track(tensor, use) for tensor in outputs]
            if all(written) and any(read or written):
                site = self.steps.entry("call_site", "compiled kernel", file, line)
                self._compiled_kernel = self._compiled_kernel or CompiledKernel(
                    self._allocations, site, is_forward
                )
                self._compiled_kernel.add(call, read, written)
                return
        self._end_compiled_kernel(read)
        written = [self._track(tensor, use) for tensor in outputs]
        if any(read) or any(written):
            site = self.steps.entry("call_site", call.name, file, line)
            self._record_kernel(call, site, read, written, is_backward and is_forward)

    def before_body(self, operator: Operator, inputs: list[Any]) -> None:
        """For an operator that consists of others, which are then recorded in its place."""
        if operator.is_communication:
            self._end_compiled_kernel([self._track(tensor, _UNKNOWN_USE) for tensor in inputs])

    def note_valueless(self, operator: Operator, kind: str) -> None:
        """For an operator on tensors whose `kind` is "meta" or "fake"."""
        # DTensor and pipelining infer shapes with such tensors, and a GPU would run nothing either.
        if has_flops(operator.name) and not is_called_from("/torch/distributed/"):
            self.note("as taking no time", f"{operator.name} on {kind} tensors")

    def record_resize(self, storage: Any) -> None:
        if self._is_on_gpu is None or self._is_on_gpu(storage):
            self.end_kernel()
            file, line, is_data_parallel = find_line()
            use = self.uses.current(_private.is_in_backward(), is_data_parallel, False)
            self._allocations.track(storage, torch.uint8, use)
            if self._allocations.write_changes():
                site = self.steps.entry("call_site", "resize_", file, line)
                self.steps.add("add_allocation_step", site)

    def _track(self, tensor: Any, use: Use) -> Allocation | None:
        storage = tensor.untyped_storage()
        if self._is_on_gpu is not None and not self._is_on_gpu(storage):
            return None
        return self._allocations.track(storage, tensor.dtype, use)

    def _label(self, tensor: Any, use: Use) -> None:
        if dense_storage(tensor) is not None:
            with _private.unobserved():
                allocation = self._track(_private.local_part(tensor), use)
            if allocation is not None:
                self._allocations.label(allocation, use)

    def _record_kernel(
        self, call: Call, site: int, read: Any, written: Any, is_recomputed: bool
    ) -> None:
        if not call.launches_kernel():
            if not self._open_regions and self._allocations.write_changes():
                self.steps.add("add_allocation_step", site)
            return
        if (caveat := pricing_caveat(call)) is not None:
            self.note(*caveat)
        if self._open_regions:
            self._region = self._region or FusedRegion()
            self._region.add(call)
            return
        is_copy = call.name in ("copy_", "_to_copy") and read and written
        if is_copy and bool(read[-1]) != bool(written[0]):
            kernel = native("HostCopy", types_of(call.outputs)[0], written[0] is None)
        else:
            kernel = math_kernel(call) or memory_bound_kernel(call)
        self._unfused_operators += 1
        self._add_kernel(site, kernel, is_recomputed)

    def _add_kernel(self, site: int, kernel: Native, is_recomputed: bool = False) -> None:
        self._allocations.write_changes()
        self.steps.add_kernel(site, self.steps.entry("kernel", kernel), is_recomputed)

    # Fusion.

    @contextmanager
    def region(self) -> Iterator[None]:
        self._end_compiled_kernel(None)
        self._open_regions += 1
        try:
            yield
        finally:
            self._open_regions -= 1
            if not self._open_regions:
                self.end_kernel()

    def run_compiled(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        first_node, result = _private.next_node_number(), None
        self._open_compiled += 1
        try:
            result = function(*args, **kwargs)
        finally:
            self._open_compiled -= 1
            if not self._open_compiled:
                self._compiled_nodes += [first_node, _private.next_node_number()]
                storages = map(dense_storage, filter(torch.is_tensor, tree_leaves(result)))
                self._end_compiled_kernel([self._allocations.find(each) for each in storages])
        return result

    def end_kernel(self) -> None:
        """Ends the fused kernel, if one is open. Communication does so even inside a region."""
        if self._compiled_kernel is not None:
            self._end_compiled_kernel(None)
        region, self._region = self._region, None
        if region is not None:
            self._add_kernel(self._site("fused region"), region.kernel())

    def _is_compiled(self, call: Call, is_backward: bool) -> bool:
        """Whether compiled code would fuse the call with its neighbours."""
        if not self._open_compiled:
            node = _private.running_node_number() if is_backward and self._compiled_nodes else None
            if node is None or bisect.bisect_right(self._compiled_nodes, node) % 2 == 0:
                return False
        is_own_kernel = has_flops(call.name) or is_indexing(call.name) or pricing_caveat(call)
        return call.operator.launches_kernel and not (is_own_kernel or self._open_regions)

    def _end_compiled_kernel(self, needed: Sequence[Allocation | None] | None) -> None:
        """`needed` must be in memory from here on. None means all results that are alive."""
        open_kernel, self._compiled_kernel = self._compiled_kernel, None
        if open_kernel is not None:
            on_gpu = None if needed is None else filter(None, needed)
            self._add_kernel(open_kernel.site, open_kernel.kernel(on_gpu))
        for allocation in needed or ():
            if allocation is not None and allocation.sources is not None:
                self._allocations.materialise(allocation)

    # Communication and waits.

    def record_communication(self, site: Site, channel: int, call: Sequence[Any]) -> None:
        self._allocations.write_changes()
        self.steps.add_call(self.steps.entry("call_site", *site[:3]), channel, *call)

    def record_wait(self, channel: int, calls: int, is_timed: bool) -> None:
        """The host waits for the channel's first `calls`."""
        kind = WaitKind.synchronize if is_timed else WaitKind.untimed_wait
        self.steps.add_host_wait(self._site("wait"), {channel: calls}, kind)

    def record_synchronize(self, awaited: Clock) -> None:
        self.steps.add_host_wait(self._site("synchronize"), awaited, WaitKind.synchronize)

    def record_optimizer_step(self) -> None:
        self.end_kernel()
        self.steps.add_optimizer_step(self._site("optimizer.step"))

    def _site(self, name: str) -> int:
        return self.steps.entry("call_site", name, *find_line()[:2])
