"""Runs each rank on a thread, and ends them all whatever happens.

They are threads because torch keeps its grad mode by thread. The simulator lets one run at a time.
"""

import contextlib
import ctypes
import threading
from collections.abc import Callable

from .._native import HostedRank, HostedRun, ResourceError, Stopped

#: Between attempts to interrupt a rank, which may catch anything or be busy inside a kernel.
_PATIENCE_SECONDS = 1.0

_raise_in_thread = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


class Threads:
    def __init__(self, run: HostedRun, size: int, body: Callable[[int, HostedRank], None]) -> None:
        self._run, self._size, self._body = run, size, body
        self._started: list[threading.Thread] = []
        self._is_over = threading.Event()
        self._errors: list[BaseException] = []

    def run(self, running_thread: Callable[[], int | None]) -> None:
        """Raises the first error of a rank or of the simulator."""
        # Only the main thread sees Ctrl-C, so it must do nothing but wait.
        scheduler = threading.Thread(target=self._schedule, name="twinrank", daemon=True)
        try:
            scheduler.start()
            self._is_over.wait()
        except BaseException:
            self._run.stop()
            while scheduler.is_alive() and not self._is_over.is_set():
                if (thread := running_thread()) is not None:
                    _raise_in_thread(thread, Stopped)
                self._is_over.wait(_PATIENCE_SECONDS)
            raise
        finally:
            if self._is_over.is_set():
                scheduler.join()
        if self._errors:
            raise self._errors[0]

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
