"""Tracks which calls and kernels each CUDA stream is known to come after.

Kernels run at once on the CPU, so a stream orders nothing here. Its `clock` says, for each channel,
how many of its calls a GPU would have finished before it ran the stream's next kernel. Its
`awaited` has only the waits that would take time on a GPU, for the trace.
"""

import threading
import weakref
from collections.abc import Mapping
from typing import NamedTuple, Protocol

#: A count of calls by the channel's number, and of kernels by the stream's, which is negative.
Clock = dict[int, int]


def merge(clock: Clock, other: Mapping[int, int]) -> None:
    for channel, calls in other.items():
        if calls > clock.get(channel, 0):
            clock[channel] = calls


class Mark(NamedTuple):
    """What a CUDA event keeps of a stream."""

    clock: Clock
    frontier: Clock


class Observer(Protocol):
    def end_kernel(self) -> None:
        """The streams are about to be ordered, so no kernel may be fused across this point."""

    def record_synchronize(self, awaited: Clock) -> None: ...


class StreamOrder:
    def __init__(self, number: int, clock: Clock) -> None:
        self.number, self.clock = number, clock
        #: What its next step in the trace waits for, and how many it has had.
        self.awaited: Clock = {}
        self.traced_steps = 0

    def frontier(self) -> Clock:
        """What a step on another stream must wait for, to come after all of this one."""
        return {**self.awaited, self.number: self.traced_steps}

    def count_kernel(self) -> int:
        self.clock[self.number] = count = self.clock.get(self.number, 0) + 1
        return count


class _ByThread(threading.local):
    stream: StreamOrder | None = None
    #: Only the rank's own thread writes its trace.
    observer: Observer | None = None


class Streams:
    """One rank's streams."""

    def __init__(self) -> None:
        #: The calls that the host has seen finish, and that every later kernel therefore follows.
        self.host: Clock = {}
        self.default = StreamOrder(-1, {})
        self._made = 1
        #: Whether code outside torch has made a stream.
        self.has_users_streams = False
        self._all = weakref.WeakSet([self.default])
        self._by_thread = _ByThread()

    @property
    def current(self) -> StreamOrder:
        """As in torch, each thread has its own."""
        return self._by_thread.stream or self.default

    @current.setter
    def current(self, stream: StreamOrder) -> None:
        self._end_kernel()
        self._by_thread.stream = stream

    def observe(self, observer: Observer) -> None:
        self._by_thread.observer = observer

    def add(self) -> StreamOrder:
        self._made += 1
        stream = StreamOrder(-self._made, dict(self.current.clock))
        self._all.add(stream)
        return stream

    def follows(self, channel: int, call: int, stream: StreamOrder | None = None) -> bool:
        """Whether the stream, or else the current one, comes after the channel's nth call."""
        clock = (stream or self.current).clock
        return call <= max(clock.get(channel, 0), self.host.get(channel, 0))

    def all_follow(self, channel: int, call: int) -> bool:
        return all(self.follows(channel, call, stream) for stream in self._all)

    def any_follows(self, channel: int, call: int) -> bool:
        return any(self.follows(channel, call, stream) for stream in self._all)

    def mark(self, stream: StreamOrder) -> Mark:
        self._end_kernel()
        return Mark(dict(stream.clock), stream.frontier())

    def follow(self, stream: StreamOrder, mark: Mark) -> None:
        self._end_kernel()
        merge(stream.clock, mark.clock)
        merge(stream.awaited, mark.frontier)

    def synchronize(self, mark: Mark | None = None) -> None:
        """The host waits for the mark, or else for the current stream."""
        mark = mark or self.mark(self.current)
        merge(self.host, mark.clock)
        if (observer := self._by_thread.observer) is not None:
            observer.record_synchronize(mark.frontier)

    def frontier(self) -> Clock:
        """Of all streams."""
        self._end_kernel()
        everything: Clock = {}
        for stream in sorted(self._all, key=lambda each: -each.number):
            merge(everything, stream.frontier())
        return everything

    def _end_kernel(self) -> None:
        if (observer := self._by_thread.observer) is not None:
            observer.end_kernel()
