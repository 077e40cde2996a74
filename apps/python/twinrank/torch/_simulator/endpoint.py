"""The simulator's end of one rank's link, as far as it is the same with values and without."""

import abc
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._native import Fault
from .audit import Audit, GroupKey
from .messages import Message, Results, Site, Wait
from .recording import RankRecording

_MOST_NOTES = 4


@dataclass
class _Channel:
    key: GroupKey
    posted: int = 0
    #: How often each replica has been declared since the last call.
    declarations: Counter[Any] = field(default_factory=Counter)


class Endpoint(abc.ABC):
    def __init__(self, index: int, audit: Audit, recording: RankRecording | None) -> None:
        self.index, self._audit, self._recording = index, audit, recording
        self._channels: list[_Channel] = []
        #: For each line of an installed package that has posted a call, its latest caller.
        self.callers: dict[str, str] = {}

    # What the rank calls. Channels are numbered in the order of their making.

    def open_channel(self, site: Site, name: str, members: tuple[int, ...]) -> None:
        self._channels.append(_Channel((name, members)))

    def post(
        self, number: int, site: Site, note: str, is_needed: bool, operation: str, *arguments: Any
    ) -> None:
        """`operation` is a method of the native rank, with its arguments after the group.

        An exchange also says whether it is a gather or a scatter. `note` is for a deadlock's
        report, and `is_needed` says whether the rank will wait for the results.
        """
        if site.caller:
            self.callers[site.place] = site.caller
        self._channels[number].declarations.clear()
        self._channels[number].posted += 1

    def record(self, pickled: bytes) -> None:
        assert self._recording is not None
        self._recording.add_records(pickled)

    def declare_group(self, site: Site, name: tuple[int, str], members: tuple[int, ...]) -> None:
        self._audit.compare_group(self.index, site, name, members)

    def declare_message(self, number: int, site: Site, is_send: bool, message: Message) -> None:
        self._audit.compare_message(self.index, site, self._channels[number].key, is_send, message)

    def declare_reduction(self, number: int, site: Site, lines: Sequence[str]) -> None:
        """About the channel's next call."""
        channel = self._channels[number]
        self._audit.compare_reduction(self.index, site, channel.key, channel.posted, lines)

    def declare_replica(self, number: int, site: Site, digests: dict[str, int], key: Any) -> None:
        channel = self._channels[number]
        # A rank that bypasses DDP takes many steps between two of the group's calls.
        channel.declarations[key] += 1
        moment = channel.posted, key, channel.declarations[key]
        self._audit.compare_replica(self.index, site, channel.key, moment, digests)

    # What the scheduler calls.

    @abc.abstractmethod
    def take_results(self, wait: Wait) -> Results | None:
        """None if the calls have not finished."""


def explained(fault: Fault, endpoints: Sequence[Endpoint], notes: Sequence[str]) -> Fault:
    """With the user's own lines that led to those in the report, and the notes."""
    callers = dict.fromkeys(
        f"{place} was reached from {caller}."
        for endpoint in endpoints
        for place, caller in endpoint.callers.items()
        if f"at {place}\n" in str(fault)
    )
    distinct_notes = list(dict.fromkeys(filter(None, notes)))
    return Fault(
        "\n".join([str(fault), *list(callers)[:_MOST_NOTES], *distinct_notes[:_MOST_NOTES]])
    )
