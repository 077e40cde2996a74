"""Finds uses of a buffer that race with the NCCL call that has it.

The simulator copies a buffer in at the call and out at the wait, which would hide such races.
"""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch

from .._native import Fault
from ._hollow.memory import is_hollow
from ._private import is_dense, unobserved
from ._simulator.messages import Site
from ._sites import find_site
from ._streams import Streams


class _Use(NamedTuple):
    """A call's use of a range of a storage."""

    channel: int
    call: int
    start_byte: int
    end_byte: int
    is_result: bool
    site: Site


def span_bytes(tensor: Any) -> tuple[int, int]:
    """From its first byte in its storage to just past its last."""
    start = tensor.storage_offset()
    strides = zip(tensor.shape, tensor.stride(), strict=True)
    count = 1 + sum((size - 1) * stride for size, stride in strides) if tensor.numel() else 0
    return start * tensor.itemsize, (start + count) * tensor.itemsize


def _overlaps(tensor: Any, use: _Use) -> bool:
    start, end = span_bytes(tensor)
    if max(start, use.start_byte) >= min(end, use.end_byte):
        return False
    if is_dense(tensor):
        return True
    if is_hollow(tensor):
        return False
    # Every other row, say, spans the rows between without touching them.
    with unobserved():
        is_used = torch.zeros(end // tensor.itemsize, dtype=torch.bool)
        is_used[use.start_byte // tensor.itemsize : -(-use.end_byte // tensor.itemsize)] = True
        return bool(
            is_used.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).any()
        )


class Hazards:
    def __init__(self, rank: int, streams: Streams, fail: Callable[[Fault], NoReturn]) -> None:
        self._rank, self._streams, self._fail = rank, streams, fail
        #: By storage. A channel's later use of a range replaces its earlier one.
        self._uses: weakref.WeakKeyDictionary[Any, dict[Any, _Use]] = weakref.WeakKeyDictionary()
        #: By storage and range, the last kernel to write it, with its stream for a channel.
        self._writes: weakref.WeakKeyDictionary[Any, dict[Any, _Use]] = weakref.WeakKeyDictionary()
        self.is_any_in_flight = False

    def add(self, tensor: Any, channel: int, call: int, is_result: bool, site: Site) -> None:
        use = _Use(channel, call, *span_bytes(tensor), is_result, site)
        key = channel, use.start_byte, use.end_byte, is_result
        self._uses.setdefault(tensor.untyped_storage(), {})[key] = use
        self.is_any_in_flight = True

    @property
    def has_side_streams(self) -> bool:
        return self._streams.has_users_streams

    def note_writes(self, name: str, tensors: list[Any]) -> None:
        stream, site = self._streams.current, find_site(name)
        count = stream.count_kernel()
        for tensor in filter(is_dense, tensors):
            span = span_bytes(tensor)
            write = _Use(stream.number, count, *span, True, site)
            self._writes.setdefault(tensor.untyped_storage(), {})[span] = write

    def check_written(self, site: Site, tensor: Any) -> None:
        """A call waits only for the kernels of the stream that it is made on."""
        for write in self._writes.get(tensor.untyped_storage(), {}).values():
            if not self._streams.follows(write.channel, write.call) and _overlaps(tensor, write):
                self._fail(
                    Fault(
                        f"rank {self._rank} communicates a buffer that another CUDA stream may "
                        f"still be writing:\n  {write.site} writes it\n  {site} uses it meanwhile\n"
                        "Make the call's stream wait for that one, with wait_stream or an event."
                    )
                )

    def forget_finished(self) -> None:
        is_finished = functools.cache(self._streams.all_follow)
        for storage, uses in list(self._uses.items()):
            for key in [key for key, use in uses.items() if is_finished(use.channel, use.call)]:
                del uses[key]
            if not uses:
                del self._uses[storage]
        self.is_any_in_flight = bool(self._uses)

    def channels_only_read(self) -> set[int]:
        """Those whose calls in flight are all sends."""
        uses = [use for uses in self._uses.values() for use in uses.values()]
        return {use.channel for use in uses} - {use.channel for use in uses if use.is_result}

    def check_kernel(self, name: str, tensor: Any, is_written: bool) -> None:
        for use in self._conflicts(tensor, is_written):
            self._report(use, "writes" if is_written else "reads", find_site(name))

    def check_call(self, site: Site, tensor: Any, is_written: bool, channel: int) -> int:
        """A channel runs its calls in order. Gives the last that yields the tensor, or 0."""
        last = 0
        for use in self._conflicts(tensor, is_written):
            if use.channel != channel:
                self._report(use, "writes" if is_written else "reads", site)
            if use.is_result and not is_written:
                last = max(last, use.call)
        return last

    def check_free(self, storage: Any) -> None:
        # Memory that is freed on another stream than the one that waited is the allocator's care.
        for use in self._uses.get(storage, {}).values():
            if not self._streams.any_follows(use.channel, use.call):
                self._report(use, "frees", find_site("resize_"))
        # What the storage gets next is other memory.
        self._uses.pop(storage, None)

    def _conflicts(self, tensor: Any, is_written: bool) -> Iterator[_Use]:
        for use in self._uses.get(tensor.untyped_storage(), {}).values():
            is_ordered = self._streams.follows(use.channel, use.call)
            if (is_written or use.is_result) and not is_ordered and _overlaps(tensor, use):
                yield use

    def _report(self, use: _Use, verb: str, site: Site) -> NoReturn:
        problem = {
            "reads": "reads a result before its wait()",
            "writes": "writes to a buffer that is in flight",
            "frees": "frees a buffer that is in flight",
        }[verb]
        remedy = "Call wait() on that call's handle first, or use another buffer."
        if self._streams.any_follows(use.channel, use.call):
            remedy = (
                "That call was waited for only on another CUDA stream. Make this stream wait too, "
                "with wait_stream or an event."
            )
        self._fail(
            Fault(
                f"rank {self._rank} {problem}:\n"
                f"  {use.site} {'writes' if use.is_result else 'reads'} it\n"
                f"  {site} {verb} it meanwhile\n{remedy}"
            )
        )
