"""The life of a rank's process, from the fork to its exit."""

import atexit
import contextlib
import ctypes
import gc
import io
import logging
import os
import random
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import numpy.random
import torch

from .._host import Host
from .._reports import Report, report_of
from .._simulator.messages import Ended, Results, Wait
from .._sites import find_site
from .wire import Wire

_PR_SET_PDEATHSIG = 1
_MOST_UNSENT_CALLS = 1024
#: The command sends it to ask where a rank is.
WHEREABOUTS = signal.SIGRTMIN


class ProcessLink:
    """Each message has the Endpoint's calls since the last, and why the rank stops, if it does."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._unsent: list[tuple[str, tuple[Any, ...]]] = []
        self._process = os.getpid()

    def tell(self, method: str, *arguments: Any) -> None:
        self._unsent.append((method, arguments))
        if len(self._unsent) >= _MOST_UNSENT_CALLS:
            self.send(None)

    def post(self, *arguments: Any) -> None:
        self._unsent.append(("post", arguments))
        self.send(None)

    def block(self, wait: Wait) -> Results | None:
        self.send(wait)
        results: Results | None = self._wire.receive()
        return results

    def fail(self, error: BaseException) -> NoReturn:
        self.exit(report_of(error))

    def exit(self, stop: Ended | Report) -> NoReturn:
        _flush_files()
        self.send(stop)
        os._exit(0)

    def send(self, stop: Wait | Ended | Report | None) -> None:
        calls, self._unsent = self._unsent, []
        # A DataLoader's worker inherits the link, and what it computes is not the rank's.
        if os.getpid() == self._process:
            self._wire.send((calls, stop))


def _flush_files() -> None:
    """Python would do so on its way out, which a forked process must not take."""
    files = [each for each in gc.get_objects() if issubclass(type(each), io.TextIOBase)]
    files += [each for each in gc.get_objects() if issubclass(type(each), io.BufferedIOBase)]
    for file in (*files, sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            file.flush()
    ctypes.CDLL(None).fflush(None)


def detach_from(command: int) -> None:
    """Only the command gets Ctrl-C, and the kernel kills the rank if the command dies."""
    os.setpgid(0, 0)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != command:
        os._exit(1)
    # Outside the terminal's process group, reading the terminal would suspend the rank.
    if os.isatty(0):
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    atexit._clear()


def _run_to_exit(program: Callable[[], None]) -> None:
    try:
        program()
    except SystemExit as request:
        if request.code not in (None, 0):
            raise
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    logging.shutdown()


def live(host: Host, link: ProcessLink, program: Callable[[], None]) -> NoReturn:
    index = host.rank.index

    def say_whereabouts(_number: int, frame: Any) -> None:
        site = find_site("", frame)
        link.exit(Report(f"Rank {index} was at {site.file}:{site.line}.", 0))

    signal.signal(WHEREABOUTS, say_whereabouts)
    # They differ by rank, as processes' do, so that a missing seed shows. Runs still repeat.
    for seed in (torch.default_generator.manual_seed, random.seed, numpy.random.seed):
        seed(index)
    try:
        host.run(lambda: _run_to_exit(program))
    except BaseException as error:
        link.fail(error)
    link.exit(Ended())
