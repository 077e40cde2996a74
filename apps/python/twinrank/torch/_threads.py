"""Runs each rank on a thread, and ends them all whatever happens.

They are threads because torch keeps its grad mode by thread. The simulator lets one run at a time.
"""

import contextlib
import ctypes
import itertools
import sys
import threading
from collections.abc import Callable

from .._native import HostedRank, HostedRun, ResourceError, Stopped
from ._sites import find_site

#: Between attempts to interrupt a rank, which may catch anything or be busy inside a kernel.
_PATIENCE_SECONDS = 1.0
_SIGNAL_CHECK_SECONDS = 0.1
_STILL_BUSY = "That rank has not stopped yet; press Ctrl-C again to abandon it."

_raise_in_thread = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


Running = Callable[[], threading.Thread | None]


def add_note(error: BaseException, note: str) -> None:
    """As its method does, which Python 3.10 lacks."""
    vars(error).setdefault("__notes__", []).append(note)


def _whereabouts(thread: threading.Thread | None) -> str | None:
    frame = sys._current_frames().get(thread.ident or 0) if thread else None
    if thread is None or frame is None:
        return None
    _, file, line = find_site("", frame)
    return f"{thread.name.capitalize()} was at {file}:{line}."


class Threads:
    def __init__(self, run: HostedRun, size: int, body: Callable[[int, HostedRank], None]) -> None:
        self._run, self._size, self._body = run, size, body
        self._started: list[threading.Thread] = []
        self._is_over = threading.Event()
        self._errors: list[BaseException] = []

    def run(self, running: Running) -> None:
        """Raises the first error of a rank or of the simulator."""
        # Only the main thread sees Ctrl-C, so it must do nothing but wait.
        scheduler = threading.Thread(target=self._schedule, name="twinrank", daemon=True)
        try:
            scheduler.start()
            # A signal that comes just before a wait, or to another thread, does not end the wait.
            while not self._is_over.wait(_SIGNAL_CHECK_SECONDS):
                pass
        except BaseException as interruption:
            self._run.stop()
            if place := _whereabouts(running()):
                add_note(interruption, place)
            if scheduler.is_alive():
                self._interrupt(running)
            raise
        finally:
            if self._is_over.is_set():
                scheduler.join()
        if self._errors:
            raise self._errors[0]

    def _interrupt(self, running: Running) -> None:
        for attempt in itertools.count():
            if (thread := running()) is not None:
                _raise_in_thread(thread.ident, Stopped)
            if self._is_over.wait(_PATIENCE_SECONDS):
                return
            # Nothing wakes a thread that sleeps, or waits for a lock or for input.
            if attempt == 0 and (place := _whereabouts(running())):
                print("twinrank.torch:", place, _STILL_BUSY, file=sys.__stderr__)

    def _schedule(self) -> None:
        try:
            self._start_ranks()
            self._run.run()
        except Stopped:
            pass
        except BaseException as error:
            self._errors.append(error)
        finally:
            for thread in self._started:
                thread.join()
            self._is_over.set()

    def _start_ranks(self) -> None:
        for rank in range(self._size):
            thread = threading.Thread(
                target=self._host, args=[rank], name=f"rank {rank}", daemon=True
            )
            try:
                thread.start()
            except (RuntimeError, MemoryError):
                self._errors.append(
                    ResourceError(
                        f"the system gave only {rank} threads for {self._size} ranks; raise its "
                        "limits (ulimit -u and -v), or use fewer ranks"
                    )
                )
                for unstarted in range(rank, self._size):
                    self._run.abandon(unstarted)
                return
            self._started.append(thread)

    def _host(self, rank: int) -> None:
        def body(native: HostedRank) -> None:
            try:
                self._body(rank, native)
            except BaseException as error:
                if not isinstance(error, Stopped):
                    self._errors.append(error)
                raise Stopped from None

        with contextlib.suppress(Stopped):
            self._run.host(rank, body)
