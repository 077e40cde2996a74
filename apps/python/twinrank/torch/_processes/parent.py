"""The command's side of its ranks' processes: forking them, hearing from them, and ending them."""

import contextlib
import gc
import multiprocessing
import os
import selectors
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ..._native import ResourceError
from .._host import add_note
from .._reports import NAME, RankError, Report
from .._simulator.messages import Ended, Results, Wait
from .._simulator.scheduler import Scheduler, Stops
from .child import WHEREABOUTS, detach_from
from .output import Output
from .wire import Wire, make_memory_file

#: A rank may be waiting, on a file or a store, for one that is blocked in the simulator. So when
#: no rank has been heard from for this long, a round ends without those that are still running.
_PATIENCE_SECONDS = 3.0
_WHEREABOUTS_SECONDS = 1.0


@dataclass
class _Child:
    rank: int
    process: int
    wire: Wire
    output: Output
    #: What it has sent in this round.
    calls: list[tuple[str, tuple[Any, ...]]] = field(default_factory=list)
    stop: Wait | Ended | Report | None = None

    def hear(self) -> None:
        try:
            calls, self.stop = self.wire.receive()
            self.calls += calls
        except (EOFError, OSError):
            self.note_exit(os.WEXITED)

    def note_exit(self, options: int) -> None:
        # The process stays a zombie, so that its number is not reused before its group is killed.
        ended = os.waitid(os.P_PID, self.process, options | os.WNOWAIT)
        if ended is None:
            return
        if ended.si_code != os.CLD_EXITED:
            name = signal.Signals(ended.si_status).name
            hint = "; the system may have run out of memory" if name == "SIGKILL" else ""
            self.stop = Report(f"{NAME}: rank {self.rank} was killed by {name}{hint}", 1)
        elif ended.si_status != 0:
            self.stop = Report(f"{NAME}: rank {self.rank} exited with status {ended.si_status}", 1)
        else:
            self.stop = Ended()


class Processes:
    def __init__(self, scheduler: Scheduler, live: Callable[[int, Wire], NoReturn]) -> None:
        """`live` is called in each new process, with its rank."""
        self._scheduler, self._live = scheduler, live
        self._children: dict[int, _Child] = {}
        self._running: dict[int, _Child] = {}
        self._selector = selectors.DefaultSelector()

    def run(self) -> None:
        # The collector would write to every object, and so copy each page that holds one.
        gc.freeze()
        try:
            self._scheduler.run(self)
        except KeyboardInterrupt as interruption:
            if place := self._whereabouts():
                add_note(interruption, place)
            raise
        finally:
            gc.unfreeze()
            self._end_all()

    def resume(self, replies: dict[int, Results | None]) -> Stops:
        in_round = sorted([*self._running, *replies])
        for rank in list(replies):
            self._wake(rank, replies.pop(rank))
        while self._running and self._listen():
            pass
        for rank in in_round:
            self._children[rank].output.relay()
        return {rank: self._hand_over(self._children[rank]) for rank in in_round}

    def _wake(self, rank: int, results: Results | None) -> None:
        if rank not in self._children:
            self._children[rank] = self._fork(rank)
        else:
            # A rank that has died is reported when it is listened to.
            with contextlib.suppress(OSError):
                self._children[rank].wire.send(results)
        self._running[rank] = child = self._children[rank]
        child.stop = None
        self._selector.register(child.wire.connection, selectors.EVENT_READ, child)

    def _listen(self) -> bool:
        """Says whether any rank was heard from in time."""
        heard = [key.data for key, _ in self._selector.select(_PATIENCE_SECONDS)]
        for child in heard:
            child.hear()
        # The processes that a dead rank started keep its socket open.
        for child in () if heard else self._running.values():
            child.note_exit(os.WEXITED | os.WNOHANG)
        for child in heard or list(self._running.values()):
            if child.stop is not None:
                self._selector.unregister(self._running.pop(child.rank).wire.connection)
        return bool(heard)

    def _hand_over(self, child: _Child) -> Wait | Ended | None:
        if isinstance(child.stop, Report):
            raise RankError(child.stop)
        endpoint = self._scheduler.endpoints[child.rank]
        for method, arguments in child.calls:
            getattr(endpoint, method)(*arguments)
        child.calls.clear()
        return child.stop

    def _fork(self, rank: int) -> _Child:
        sys.stdout.flush()
        sys.stderr.flush()
        try:
            ours, theirs = multiprocessing.Pipe()
            memory, output, command = make_memory_file(), Output(), os.getpid()
            process = os.fork()
        except OSError as error:
            raise ResourceError(
                f"the system gave only {len(self._children)} processes for "
                f"{len(self._scheduler.endpoints)} ranks ({error.strerror}); add --threads, or "
                "raise its limits (ulimit -u and -n)"
            ) from None
        if process == 0:
            try:
                detach_from(command)
                output.capture()
                self._live(rank, Wire(theirs, memory))
            except BaseException as error:
                sys.excepthook(type(error), error, error.__traceback__)
            finally:
                os._exit(1)
        theirs.close()
        return _Child(rank, process, Wire(ours, memory), output)

    def _whereabouts(self) -> str | None:
        if not self._running:
            return None
        child = self._running[min(self._running)]
        os.kill(child.process, WHEREABOUTS)
        deadline = time.monotonic() + _WHEREABOUTS_SECONDS
        while child.wire.connection.poll(max(0, deadline - time.monotonic())):
            child.hear()
            if isinstance(child.stop, Report | Ended):
                break
        return child.stop.text if isinstance(child.stop, Report) else None

    def _end_all(self) -> None:
        for child in self._children.values():
            # Its group has the processes that it started, such as a DataLoader's workers.
            for kill in (os.kill, os.killpg):
                with contextlib.suppress(ProcessLookupError):
                    kill(child.process, signal.SIGKILL)
        for child in self._children.values():
            os.waitpid(child.process, 0)
            child.wire.close()
            child.output.close()
        self._selector.close()
