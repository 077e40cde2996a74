"""One rank's dealings with the simulator: posting calls, and waiting for them."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .._native import Group, HostedRank, Pending, Stopped
from ._buffers import Buffer
from ._private import defer_to_end_of_backward, unsupported
from ._recorder import Recorder
from ._sites import find_site


class Channel:
    """A group's stream. Its calls end in order, so a wait for one is a wait for those before it."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self._posted = 0
        self._undelivered: deque[tuple[Pending, Sequence[Buffer]]] = deque()
        #: The last call, until the rank has waited for it.
        self.unawaited: Pending | None = None

    def add(self, pending: Pending, destinations: Sequence[Buffer]) -> int:
        """Gives the number of calls so far."""
        self._undelivered.append((pending, destinations))
        self.unawaited = pending
        self._posted += 1
        return self._posted

    def deliver(self, calls: int | None = None) -> None:
        """Copies out the results of the first `calls`, or of all."""
        later = 0 if calls is None else self._posted - calls
        while len(self._undelivered) > later:
            pending, destinations = self._undelivered.popleft()
            if destinations:
                for destination, value in zip(destinations, pending.values(), strict=True):
                    destination.write(value)


class Rank:
    def __init__(
        self, native: HostedRank, recorder: Recorder | None, on_resuming: Callable[[], None]
    ) -> None:
        self.native = native
        #: Whatever it raises from then on is a consequence.
        self.was_stopped = False
        self._recorder = recorder
        self._on_resuming = on_resuming
        self._process, self._thread = os.getpid(), threading.get_ident()
        self._channels: list[Channel] = []
        self._has_ended = False

    def begin_call(self, method: str) -> None:
        self._require_turn()
        self.native.locate(*find_site(method))

    def open_channel(self, name: str, members: Sequence[int]) -> Channel:
        self._channels.append(Channel(self.native.group(name, members)))
        return self._channels[-1]

    def block(self, pending: Pending, is_timed: bool) -> None:
        """Other ranks run meanwhile."""
        self._require_turn()
        if self._recorder is not None:
            self._recorder.name_next_step("wait")
        try:
            (self.native.wait if is_timed else self.native.peek)(pending)
        except Stopped:
            self.was_stopped = True
            raise
        finally:
            self._on_resuming()

    def finish_calls(self) -> None:
        """A GPU carries out even the calls that nobody waits for."""
        for channel in self._channels:
            if channel.unawaited is not None:
                self.block(channel.unawaited, is_timed=True)
                channel.deliver()

    def end(self) -> None:
        self._has_ended = True
        self._channels.clear()

    def _require_turn(self) -> None:
        if self._has_ended:
            unsupported("using a group after its run", "wait for calls before the rank returns")
        if os.getpid() != self._process:
            unsupported("communication from a child process", "use twinrank.torch.run")
        if threading.get_ident() != self._thread:
            unsupported("communication from a second thread", "use async_op on the rank's own")
        if self.was_stopped:
            raise Stopped
        if self._recorder is not None:
            self._recorder.end_kernel()


class Work(dist.Work):  # type: ignore[misc]
    """The handle of a call. Its results are copied out at `wait`."""

    def __init__(
        self, rank: Rank, channel: Channel, pending: Pending, destinations: Sequence[Buffer]
    ) -> None:
        super().__init__()
        self.tensors: list[Any] = []
        self._rank, self._channel = rank, channel
        self._pending: Pending | None = pending
        self._calls = channel.add(pending, destinations)

    def wait(self, timeout: Any = None) -> bool:
        """No time passes in a simulated wait, so it cannot time out."""
        if self._pending is not None:
            self._await(is_timed=True)
            if self._channel.unawaited is self._pending:
                self._channel.unawaited = None
            self._pending = None
        return True

    def is_completed(self) -> bool:
        """It waits, since a rank that polled would never give the others a turn."""
        return self.wait()

    def is_success(self) -> bool:
        return self.wait()

    def result(self) -> list[Any]:
        self.wait()
        return self.tensors

    def get_future(self) -> Any:
        """A finished one, since torch would block on it without giving the others a turn.

        DDP only needs its gradients at the end of the backward pass, so the wait is timed there.
        """
        if self._pending is not None and defer_to_end_of_backward(self._wait_quietly):
            self._await(is_timed=False)
        else:
            self.wait()
        future = torch.futures.Future()
        future.set_result(self.tensors)
        return future

    def _wait_quietly(self) -> None:
        self.wait()

    def _await(self, is_timed: bool) -> None:
        assert self._pending is not None
        self._rank.block(self._pending, is_timed)
        self._channel.deliver(self._calls)
