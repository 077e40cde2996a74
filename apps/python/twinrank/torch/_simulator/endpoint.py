"""The simulator's end of one rank's link: it turns plain data into calls of the native module."""

import functools
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ... import _native
from .audit import Audit, GroupKey
from .messages import Message, Native, Payload, Results, Site, Wait


@dataclass
class _Channel:
    key: GroupKey
    group: _native.Group
    #: The end of every call so far.
    ends: list[_native.StreamEvent] = field(default_factory=list)
    undelivered: deque[_native.Pending] = field(default_factory=deque)
    #: For calls that may hang, by their number, what a deadlock's report should add.
    notes: dict[int, str] = field(default_factory=dict)
    #: How often each replica has been declared since the last call.
    declarations: Counter[Any] = field(default_factory=Counter)

    @property
    def delivered(self) -> int:
        return len(self.ends) - len(self.undelivered)


def _array(payload: Payload) -> _native.Array:
    return _native.Array(payload.dtype, payload.shape, payload.data)


@functools.lru_cache(maxsize=4096, typed=True)
def _built(value: Any) -> Any:
    if isinstance(value, Native):
        return getattr(_native, value.kind)(*map(_built, value.arguments))
    return [_built(item) for item in value] if isinstance(value, tuple) else value


class Endpoint:
    def __init__(self, index: int, native: _native.HostedRank, audit: Audit) -> None:
        self._index, self._native, self._audit = index, native, audit
        self._channels: list[_Channel] = []
        self._allocations: list[int] = []
        self.unfused_operations = 0
        #: For each line of an installed package that has posted a call, its latest caller.
        self.callers: dict[str, str] = {}

    # What the rank calls. Channels and allocations are numbered in the order of their making.

    def open_channel(self, site: Site, name: str, members: tuple[int, ...]) -> None:
        self._locate(site)
        self._channels.append(_Channel((name, members), self._native.group(name, members)))

    def post(self, number: int, site: Site, note: str, operation: str, *arguments: Any) -> None:
        channel = self._channels[number]
        self._locate(site)
        if operation == "exchange":
            sends, receives = arguments
            arguments = [(peer, _array(payload)) for peer, payload in sends], receives
        else:
            arguments = _array(arguments[0]), *arguments[1:]
        pending = getattr(self._native, operation)(channel.group, *arguments)
        if note:
            channel.notes[len(channel.ends)] = note
        if site.caller:
            self.callers[site.place] = site.caller
        channel.declarations.clear()
        channel.ends.append(pending.end())
        channel.undelivered.append(pending)

    def declare_group(self, site: Site, name: tuple[int, str], members: tuple[int, ...]) -> None:
        self._audit.compare_group(self._index, site, name, members)

    def declare_message(self, number: int, site: Site, is_send: bool, message: Message) -> None:
        self._audit.compare_message(self._index, site, self._channels[number].key, is_send, message)

    def declare_reduction(self, number: int, site: Site, lines: Sequence[str]) -> None:
        """About the channel's next call."""
        channel = self._channels[number]
        self._audit.compare_reduction(self._index, site, channel.key, len(channel.ends), lines)

    def declare_replica(self, number: int, site: Site, digests: dict[str, int], key: Any) -> None:
        channel = self._channels[number]
        # A rank that bypasses DDP takes many steps between two of the group's calls.
        channel.declarations[key] += 1
        moment = len(channel.ends), key, channel.declarations[key]
        self._audit.compare_replica(self._index, site, channel.key, moment, digests)

    def record_kernel(self, site: Site, kernel: Native, is_fused: bool) -> None:
        self._locate(site)
        self._native.record_kernel(_built(kernel))
        self.unfused_operations += not is_fused

    def record_wait(self, site: Site, number: int, calls: int, is_timed: bool) -> None:
        self._locate(site)
        self._native.record_wait(self._channels[number].ends[calls - 1], is_timed)

    def record_allocation(self, dtype: str, elements: int) -> None:
        self._allocations.append(self._native.record_allocation(dtype, elements))

    def record_allocation_step(self, site: Site) -> None:
        self._native.record_allocation_step(site.call, site.file, site.line)

    def record_free(self, allocation: int) -> None:
        self._native.record_free(self._allocations[allocation])

    # What the scheduler calls.

    def mark_returned(self) -> None:
        self._native.mark_returned()

    def take_results(self, wait: Wait) -> Results | None:
        """None if the calls have not finished."""
        channel = self._channels[wait.channel]
        if not self._native.has_finished(channel.ends[wait.calls - 1]):
            return None
        results = []
        while channel.delivered < wait.calls:
            channel.notes.pop(channel.delivered, None)
            arrays = channel.undelivered.popleft().values()
            results.append([array.data.data for array in arrays])
        return results

    def notes_on_stuck_calls(self) -> list[str]:
        """Of the first unfinished call on each channel."""
        notes = []
        for channel in self._channels:
            calls = range(channel.delivered, len(channel.ends))
            stuck = (call for call in calls if not self._native.has_finished(channel.ends[call]))
            notes.append(channel.notes.get(next(stuck, -1), ""))
        return notes

    def _locate(self, site: Site) -> None:
        self._native.locate(site.call, site.file, site.line)
