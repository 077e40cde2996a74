"""A run with values: every rank runs, and the C++ engine matches and carries out their calls."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from ... import _native
from ..._native import Fault
from .audit import Audit
from .endpoint import Endpoint, explained
from .messages import Ended, Payload, Results, Site, Wait
from .recording import RankRecording, Recording
from .scheduler import Ranks, Replies, Scheduler, Stops


@dataclass
class _Stream:
    group: _native.Group
    #: The end of every call so far.
    ends: list[_native.StreamEvent] = field(default_factory=list)
    undelivered: deque[_native.Pending] = field(default_factory=deque)
    #: For calls that may hang, by their number, what a deadlock's report should add.
    notes: dict[int, str] = field(default_factory=dict)

    @property
    def delivered(self) -> int:
        return len(self.ends) - len(self.undelivered)


def _array(payload: Payload) -> _native.Array:
    assert payload.data is not None
    return _native.Array(payload.dtype, payload.shape, payload.data)


class _EngineEndpoint(Endpoint):
    def __init__(
        self, index: int, audit: Audit, recording: RankRecording | None, native: _native.HostedRank
    ) -> None:
        super().__init__(index, audit, recording)
        self.native = native
        self._streams: list[_Stream] = []

    def open_channel(self, site: Site, name: str, members: tuple[int, ...]) -> None:
        super().open_channel(site, name, members)
        self.native.locate(site.call, site.file, site.line)
        self._streams.append(_Stream(self.native.group(name, members)))

    def post(
        self, number: int, site: Site, note: str, is_needed: bool, operation: str, *arguments: Any
    ) -> None:
        super().post(number, site, note, is_needed, operation)
        stream = self._streams[number]
        self.native.locate(site.call, site.file, site.line)
        if operation == "exchange":
            sends, receives, _ = arguments
            arguments = [(peer, _array(payload)) for peer, payload in sends], receives
        else:
            arguments = _array(arguments[0]), *arguments[1:]
        pending = getattr(self.native, operation)(stream.group, *arguments)
        if note:
            stream.notes[len(stream.ends)] = note
        stream.ends.append(pending.end())
        stream.undelivered.append(pending)

    def take_results(self, wait: Wait) -> Results | None:
        stream = self._streams[wait.channel]
        if not self.native.has_finished(stream.ends[wait.calls - 1]):
            return None
        results: Results = []
        while stream.delivered < wait.calls:
            stream.notes.pop(stream.delivered, None)
            results.append([array.data.data for array in stream.undelivered.popleft().values()])
        return results

    def notes_on_stuck_calls(self) -> list[str]:
        """Of the first unfinished call on each channel."""
        notes = []
        for stream in self._streams:
            calls = range(stream.delivered, len(stream.ends))
            stuck = (call for call in calls if not self.native.has_finished(stream.ends[call]))
            notes.append(stream.notes.get(next(stuck, -1), ""))
        return notes


class EveryRank(Scheduler):
    endpoints: dict[int, _EngineEndpoint]

    def __init__(self, world: int, recording: Recording | None) -> None:
        super().__init__(world)
        self._native, self._recording = _native.HostedRun(world), recording
        self.endpoints = {
            rank: _EngineEndpoint(
                rank,
                self._audit,
                recording.add_rank(rank) if recording else None,
                self._native.rank(rank),
            )
            for rank in range(world)
        }

    def run(self, ranks: Ranks) -> None:
        self._run_rounds(ranks, range(self.world))
        try:
            self._native.require_done()
        except Fault as deadlock:
            stuck = [
                note for each in self.endpoints.values() for note in each.notes_on_stuck_calls()
            ]
            raise self._ended_by(deadlock, self._notes_on_waits() + stuck) from None
        if self._recording is not None:
            self.trace = self._recording.finish(range(self.world))

    def _next_replies(self, stops: Stops) -> Replies:
        for rank, stop in stops.items():
            if isinstance(stop, Ended):
                self.endpoints[rank].native.mark_returned()
        try:
            moved = self._native.advance(sorted(stops))
        except Fault as mismatch:
            raise self._ended_by(mismatch, []) from None
        return self._finished_waits(moved)

    def _ended_by(self, fault: Fault, notes: list[str]) -> Fault:
        if self._recording is not None:
            self.trace = self._recording.finish(None)
        return explained(fault, list(self.endpoints.values()), notes)
