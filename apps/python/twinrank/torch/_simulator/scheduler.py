"""Runs the ranks in rounds: all run until they must wait, and then the simulator catches up.

So the simulator sees calls in an order that does not depend on which rank got there first.
"""

import abc
import sys
from collections.abc import Iterable, Mapping
from typing import Protocol

from ..._native import Fault, Trace
from .audit import Audit
from .endpoint import Endpoint
from .messages import Ended, Results, Wait

#: Where each rank has stopped. A rank that has made calls, and is still running, has None.
Stops = dict[int, Wait | Ended | None]
#: For each rank that is to start or go on, the results that it waits for.
Replies = dict[int, Results | None]


class Ranks(Protocol):
    def resume(self, replies: Replies) -> Stops:
        """Starts or resumes those ranks, and raises the error of any that fails."""


class Scheduler(abc.ABC):
    #: Of the ranks that have been started.
    endpoints: Mapping[int, Endpoint]

    def __init__(self, world: int) -> None:
        self.world = world
        #: Once the run has ended, if it was traced. It may have ended in a deadlock or a mismatch.
        self.trace: Trace | None = None
        self._audit = Audit()
        self._waits: dict[int, Wait] = {}
        self._running: set[int] = set()
        # A rank on a thread may replace it.
        self._stderr = sys.stderr

    @abc.abstractmethod
    def run(self, ranks: Ranks) -> None:
        """Raises Fault for a deadlock or a mismatch."""

    @abc.abstractmethod
    def _next_replies(self, stops: Stops) -> Replies:
        """Runs the calls that the ranks have posted in this round."""

    def _run_rounds(self, ranks: Ranks, starting: Iterable[int]) -> None:
        """Until no rank can move."""
        replies: Replies = dict.fromkeys(starting)
        while replies or self._running:
            self._running.update(replies)
            stops = ranks.resume(replies)
            self._running -= {rank for rank, stop in stops.items() if stop is not None}
            self._waits |= {rank: stop for rank, stop in stops.items() if isinstance(stop, Wait)}
            if self._audit.faults:
                raise Fault(self._audit.faults[0])
            replies = self._next_replies(stops)
            self._print_warnings()
            if not replies and not self._running:
                replies = self._unfinished_polls()

    def _finished_waits(self, candidates: Iterable[int]) -> Replies:
        replies: Replies = {}
        for rank in filter(self._waits.__contains__, candidates):
            if (results := self.endpoints[rank].take_results(self._waits[rank])) is not None:
                replies[rank] = results
                del self._waits[rank]
        return replies

    def _unfinished_polls(self) -> Replies:
        polling = sorted(rank for rank, wait in self._waits.items() if wait.is_poll)
        for rank in polling:
            del self._waits[rank]
        return dict.fromkeys(polling)

    def _notes_on_waits(self) -> list[str]:
        return [self._waits[rank].note for rank in sorted(self._waits)]

    def _print_warnings(self) -> None:
        while self._audit.warnings:
            warning = self._audit.warnings.pop(0)
            print(f"twinrank.torch: warning: {warning}", file=self._stderr, flush=True)
