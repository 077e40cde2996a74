"""The handle of a call, and its future."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from ._patching import is_inside_torch
from ._private import defer_to_end_of_backward
from ._rank import Channel, Rank
from ._streams import Mark, merge

#: A rank that has polled this often and this long, with no other rank able to move and no kernel
#: of its own between, is taken to be waiting. Its deadlock is then reported.
_MOST_IDLE_POLLS = 20
_MOST_IDLE_SECONDS = 10.0


class Work(dist.Work):  # type: ignore[misc]
    """Of the channel's latest call. Its results are copied out at `wait`."""

    def __init__(self, rank: Rank, channel: Channel, is_nccl: bool, tensors: Sequence[Any]) -> None:
        super().__init__()
        self._tensors = list(tensors)
        self._rank, self._channel, self._is_nccl = rank, channel, is_nccl
        self._calls, self._clock = channel.posted, channel.clock
        self._was_awaited = False
        self._callbacks: list[Callable[[], object]] = []
        self._idle_polls, self._idle_since, self._progress = 0, 0.0, -1
        self.is_barrier = False

    def wait(self, timeout: Any = None) -> bool:
        """No time passes in a simulated wait, so it cannot time out."""
        if not self._was_awaited:
            self._rank.wait(self._channel, self._calls, is_timed=True)
            self._was_awaited = True
            if self.is_barrier and self._is_nccl:
                self._rank.streams.synchronize(Mark({}, {self._channel.number: self._calls}))
                self._rank.learn(self._rank.streams.host, self._clock)
                self._rank.release_received_sends()
        self._let_stream_follow()
        return True

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def is_completed(self) -> bool:
        """On gloo it waits. On NCCL it is true if the call can finish without this rank's help."""
        if self._is_nccl:
            if not self._rank.poll(self._channel, self._calls):
                if not self._has_polled_in_vain():
                    return False
                note = "A rank that does nothing but poll is_completed() counts as waiting."
                self._rank.wait(self._channel, self._calls, is_timed=False, note=note)
            self._rank.learn(self._rank.streams.host, self._clock)
        return self.wait()

    def is_success(self) -> bool:
        return self.wait()

    def result(self) -> list[Any]:
        self.wait()
        return self._tensors

    def get_future(self) -> Any:
        """DDP needs its gradients only at the end of the backward pass, so they are timed there."""
        future = Future(self)
        self.when_delivered(lambda: future.set_result(self._tensors))
        is_in_backward = not self._was_awaited and defer_to_end_of_backward(self.synchronize)
        # Torch's own C++ would block on an unfinished future, without giving other ranks a turn.
        if self._is_nccl and not is_inside_torch(sys._getframe(1)):
            self._rank.after_synchronize[id(self)] = self.wait
        else:
            self._receive(is_timed=not is_in_backward)
        return future

    def when_delivered(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)

    def receive_if_finished(self) -> None:
        """A future's callbacks run at once on NCCL, on a stream that waits for the call."""
        if self._rank.poll(self._channel, self._calls):
            self._receive(is_timed=False)

    def receive(self) -> None:
        if self._callbacks:
            self.wait()
        else:
            self._let_stream_follow()

    def _receive(self, is_timed: bool) -> None:
        if is_timed or self._was_awaited:
            self.wait()
        else:
            self._rank.wait(self._channel, self._calls, is_timed=False)
            self._let_stream_follow()

    def _let_stream_follow(self) -> None:
        if self._is_nccl:
            stream = self._rank.streams.current
            self._rank.learn(stream.clock, self._clock)
            if self._was_awaited:
                merge(stream.awaited, {self._channel.number: self._calls})
        self._rank.after_synchronize.pop(id(self), None)
        callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def _has_polled_in_vain(self) -> bool:
        progress = self._rank.watcher.operators_seen + self._rank.calls_posted
        if progress != self._progress:
            self._idle_polls, self._idle_since, self._progress = 0, time.monotonic(), progress
        self._idle_polls += 1
        idle_seconds = time.monotonic() - self._idle_since
        return self._idle_polls > _MOST_IDLE_POLLS and idle_seconds > _MOST_IDLE_SECONDS


class Future(torch.futures.Future):  # type: ignore[misc]
    """It is completed by whatever first needs its value."""

    def __init__(self, work: Work) -> None:
        super().__init__()
        self._work = work

    def wait(self) -> Any:
        self._work.receive()
        return super().wait()

    def value(self) -> Any:
        return self.wait()

    def done(self) -> bool:
        return bool(super().done()) or self._work.is_completed()

    def then(self, callback: Callable[[Any], Any]) -> Any:
        chained = Future(self._work)
        self.add_done_callback(lambda _: chained.set_result(callback(self)))
        return chained

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        if not super().done():
            self._work.receive_if_finished()
        if super().done():
            callback(self)
        else:
            self._work.when_delivered(lambda: callback(self))


def collect_all(original: Callable[..., Any], futures: Sequence[Any]) -> Any:
    """Torch waits for the collection in C++, which cannot complete a Future."""
    for future in futures:
        if isinstance(future, Future):
            future.wait()
    return original(futures)
