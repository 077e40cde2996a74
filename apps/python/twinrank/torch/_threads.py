"""Runs each rank on a thread, one at a time, and ends them all whatever happens.

They are threads and not fibers because torch keeps its grad mode by thread.
"""

import ctypes
import itertools
import random
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NoReturn

from .._native import ResourceError
from ._host import add_note
from ._simulator.endpoint import Endpoint
from ._simulator.messages import Ended, Results, Stopped, Wait
from ._simulator.scheduler import Scheduler, Stops
from ._sites import find_site

#: Between attempts to interrupt a rank, which may catch anything or be busy inside a kernel.
_PATIENCE_SECONDS = 1.0
_SIGNAL_CHECK_SECONDS = 0.1
_STILL_BUSY = "That rank has not stopped yet; press Ctrl-C again to abandon it."

_raise_in_thread = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


def _whereabouts(thread: threading.Thread | None) -> str | None:
    frame = sys._current_frames().get(thread.ident or 0) if thread else None
    if thread is None or frame is None:
        return None
    site = find_site("", frame)
    return f"{thread.name.capitalize()} was at {site.file}:{site.line}."


class ThreadLink:
    def __init__(self, endpoint: Endpoint, stops: SimpleQueue[Any]) -> None:
        self._endpoint, self._stops = endpoint, stops
        self.replies: SimpleQueue[Results | Stopped | None] = SimpleQueue()
        self.on_resuming: Callable[[], None] = lambda: None
        self.is_stopped = False

    def tell(self, method: str, *arguments: Any) -> None:
        getattr(self._endpoint, method)(*arguments)

    def post(self, *arguments: Any) -> None:
        self._endpoint.post(*arguments)

    def block(self, wait: Wait) -> Results | None:
        return self._yield(wait)

    def fail(self, error: BaseException) -> NoReturn:
        self._yield(error)
        raise Stopped

    def _yield(self, stop: Wait | BaseException) -> Results | None:
        if self.is_stopped:
            raise Stopped
        self._stops.put(stop)
        try:
            reply = self.replies.get()
        finally:
            self.on_resuming()
        if isinstance(reply, Stopped):
            raise reply
        return reply


class Threads:
    def __init__(
        self, scheduler: Scheduler, seed: int, body: Callable[[int, ThreadLink], None]
    ) -> None:
        self._scheduler, self._body = scheduler, body
        self._order = random.Random(seed)
        #: The running rank puts here why it has stopped.
        self._stops: SimpleQueue[Wait | Ended | BaseException] = SimpleQueue()
        self._started: dict[int, tuple[threading.Thread, ThreadLink]] = {}
        self._running: threading.Thread | None = None
        self._is_interrupted = False
        self._is_over = threading.Event()
        self._error: BaseException | None = None

    def run(self) -> None:
        """Raises the first error of a rank or of the simulator."""
        # Only the main thread sees Ctrl-C, so it must do nothing but wait.
        scheduling = threading.Thread(target=self._schedule, name="twinrank", daemon=True)
        try:
            scheduling.start()
            # A signal that comes just before a wait, or to another thread, does not end the wait.
            while not self._is_over.wait(_SIGNAL_CHECK_SECONDS):
                pass
        except BaseException as interruption:
            self._is_interrupted = True
            if place := _whereabouts(self._running):
                add_note(interruption, place)
            if scheduling.is_alive():
                self._interrupt()
            raise
        finally:
            if self._is_over.is_set():
                scheduling.join()
        if self._error is not None:
            raise self._error

    def resume(self, replies: dict[int, Results | None]) -> Stops:
        stops: Stops = {}
        for rank in self._order.sample(list(replies), len(replies)):
            if self._is_interrupted:
                raise Stopped
            if rank in self._started:
                self._running, link = self._started[rank]
                link.replies.put(replies.pop(rank))
            else:
                self._start(rank)
            stop = self._stops.get()
            self._running = None
            if isinstance(stop, BaseException):
                raise stop
            stops[rank] = stop
        return stops

    def _interrupt(self) -> None:
        for attempt in itertools.count():
            if (thread := self._running) is not None:
                _raise_in_thread(thread.ident or 0, Stopped)
            if self._is_over.wait(_PATIENCE_SECONDS):
                return
            # Nothing wakes a thread that sleeps, or waits for a lock or for input.
            if attempt == 0 and (place := _whereabouts(self._running)):
                print("twinrank.torch:", place, _STILL_BUSY, file=sys.__stderr__)

    def _schedule(self) -> None:
        try:
            self._scheduler.run(self)
        except BaseException as error:
            self._error = error
        finally:
            for thread, link in self._started.values():
                self._running, link.is_stopped = thread, True
                link.replies.put(Stopped())
                thread.join()
            self._running = None
            self._is_over.set()

    def _start(self, rank: int) -> None:
        link = ThreadLink(self._scheduler.endpoints[rank], self._stops)
        self._running = thread = threading.Thread(
            target=self._host, args=[rank, link], name=f"rank {rank}", daemon=True
        )
        try:
            thread.start()
        except (RuntimeError, MemoryError):
            raise ResourceError(
                f"the system gave only {len(self._started)} threads for "
                f"{len(self._scheduler.endpoints)} ranks; raise its limits (ulimit -u and -v), "
                "or use fewer ranks"
            ) from None
        self._started[rank] = thread, link

    def _host(self, rank: int, link: ThreadLink) -> None:
        try:
            self._body(rank, link)
        except BaseException as error:
            self._stops.put(error)
        else:
            self._stops.put(Ended())
