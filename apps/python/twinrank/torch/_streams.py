"""Tracks which calls each CUDA stream is known to come after.

Kernels run at once on the CPU, so a stream orders nothing here. It only says, for each channel, how
many of its calls a GPU would have finished before it ran the stream's next kernel.
"""

import threading
import weakref
from collections.abc import Mapping

#: A count of calls by the channel's number, and of kernels by the stream's, which is negative.
Clock = dict[int, int]


def merge(clock: Clock, other: Mapping[int, int]) -> None:
    for channel, calls in other.items():
        if calls > clock.get(channel, 0):
            clock[channel] = calls


class StreamOrder:
    def __init__(self, number: int, clock: Clock) -> None:
        self.number, self.clock = number, clock

    def count_kernel(self) -> int:
        self.clock[self.number] = count = self.clock.get(self.number, 0) + 1
        return count


class Streams:
    """One rank's streams."""

    def __init__(self) -> None:
        #: The calls that the host has seen finish, and that every later kernel therefore follows.
        self.host: Clock = {}
        self.default = StreamOrder(-1, {})
        self.made = 1
        self._all = weakref.WeakSet([self.default])
        self._by_thread = threading.local()

    @property
    def current(self) -> StreamOrder:
        """As in torch, each thread has its own."""
        return getattr(self._by_thread, "stream", self.default)

    @current.setter
    def current(self, stream: StreamOrder) -> None:
        self._by_thread.stream = stream

    def add(self) -> StreamOrder:
        self.made += 1
        stream = StreamOrder(-self.made, dict(self.current.clock))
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

    def synchronize(self, stream: StreamOrder | None = None) -> None:
        """The host waits for the stream, or else for the current one."""
        merge(self.host, (stream or self.current).clock)
