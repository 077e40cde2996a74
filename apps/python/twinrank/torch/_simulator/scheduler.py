"""Runs the ranks in rounds: all run until they must wait, and then the simulator catches up.

So the simulator sees calls in an order that does not depend on which rank got there first.
"""

import sys
from collections.abc import Iterable
from typing import Protocol

from ..._native import Fault, HostedRun, Trace
from .audit import Audit
from .endpoint import Endpoint
from .messages import Ended, Results, Wait

_MOST_NOTES = 4

#: Where each rank has stopped. A rank that has made calls, and is still running, has None.
Stops = dict[int, Wait | Ended | None]


class Ranks(Protocol):
    def resume(self, replies: dict[int, Results | None]) -> Stops:
        """Starts or resumes those ranks, and raises the error of any that fails."""


class Scheduler:
    def __init__(self, size: int, is_traced: bool) -> None:
        self._native = HostedRun(size, is_traced)
        self._audit = Audit()
        self.endpoints = [
            Endpoint(rank, self._native.rank(rank), self._audit) for rank in range(size)
        ]
        #: Whether the run ended in a deadlock or a mismatch, which its trace has too.
        self.has_fault_in_trace = False
        self._waits: dict[int, Wait] = {}
        self._unfinished = size
        # A rank on a thread may replace it.
        self._stderr = sys.stderr

    def run(self, ranks: Ranks) -> None:
        replies: dict[int, Results | None] = dict.fromkeys(range(len(self.endpoints)))
        while replies or self._is_any_running():
            stops = ranks.resume(replies)
            self._note(stops)
            if self._audit.faults:
                raise Fault(self._audit.faults[0])
            replies = self._finished_waits(stops)
            self._print_warnings()
            if not replies and not self._is_any_running():
                replies = self._unfinished_polls()
        try:
            self._native.require_done()
        except Fault as deadlock:
            raise self._explained(deadlock, self._deadlock_notes()) from None

    def finish_trace(self, name: str) -> Trace:
        unfused = max(endpoint.unfused_operations for endpoint in self.endpoints)
        warning = (
            f"twinrank priced unfused code: each of up to {unfused:,} operations a rank is a "
            "kernel of its own. Mark what production fuses with twinrank.torch.fused()"
        )
        return self._native.finish_trace(name, [warning] if unfused else [])

    def _is_any_running(self) -> bool:
        return self._unfinished > len(self._waits)

    def _note(self, stops: Stops) -> None:
        for rank, stop in stops.items():
            if isinstance(stop, Wait):
                self._waits[rank] = stop
            elif stop is not None:
                self.endpoints[rank].mark_returned()
                self._unfinished -= 1

    def _finished_waits(self, changed: Iterable[int]) -> dict[int, Results | None]:
        try:
            moved = self._native.advance(sorted(changed))
        except Fault as mismatch:
            raise self._explained(mismatch, []) from None
        replies: dict[int, Results | None] = {}
        for rank in filter(self._waits.__contains__, moved):
            if (results := self.endpoints[rank].take_results(self._waits[rank])) is not None:
                replies[rank] = results
                del self._waits[rank]
        return replies

    def _unfinished_polls(self) -> dict[int, Results | None]:
        polling = sorted(rank for rank, wait in self._waits.items() if wait.is_poll)
        for rank in polling:
            del self._waits[rank]
        return dict.fromkeys(polling)

    def _print_warnings(self) -> None:
        while self._audit.warnings:
            warning = self._audit.warnings.pop(0)
            print(f"twinrank.torch: warning: {warning}", file=self._stderr, flush=True)

    def _deadlock_notes(self) -> list[str]:
        notes = [self._waits[rank].note for rank in sorted(self._waits)]
        return notes + [note for each in self.endpoints for note in each.notes_on_stuck_calls()]

    def _explained(self, fault: Fault, notes: list[str]) -> Fault:
        self.has_fault_in_trace = True
        callers = dict.fromkeys(
            f"{place} was reached from {caller}."
            for endpoint in self.endpoints
            for place, caller in endpoint.callers.items()
            if f"at {place}\n" in str(fault)
        )
        distinct_notes = dict.fromkeys(filter(None, notes))
        lines = [str(fault), *list(callers)[:_MOST_NOTES], *list(distinct_notes)[:_MOST_NOTES]]
        return Fault("\n".join(lines))
