"""Answers the calls of a run without values, in which most members of a group do not run.

*Leaders* run together, and pass each other their small values. A *follower* runs later, and gets
what the leader in its role got in the same call. Nothing is matched here: the trace does that.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._native import Fault
from .absent_members import Contributions, result_of
from .audit import Audit, GroupKey
from .endpoint import Endpoint
from .messages import Payload, Results, Site, StandIn, Wait
from .recording import RankRecording

Values = list[memoryview | StandIn]


class _Group:
    """What the leaders among its members have posted."""

    def __init__(self, members: Sequence[int]) -> None:
        self.members = members
        self.indices = {rank: index for index, rank in enumerate(members)}
        #: By the collective's number, and then by the member's index.
        self.posted: dict[int, dict[int, _Call]] = defaultdict(dict)
        #: The first result settles who took part, so a leader that starts later gets the same.
        self.settled: dict[int, dict[int, _Call]] = {}
        #: By sender and receiver.
        self.messages: dict[tuple[int, int], list[Payload]] = defaultdict(list)


@dataclass(slots=True)
class _Call:
    operation: str
    arguments: Sequence[Any]
    is_needed: bool
    #: A collective's number on its group, or each receive's number among those from its peer.
    numbers: list[int]

    def agrees_with(self, other: "_Call") -> bool:
        if self.operation != other.operation:
            return False
        if self.operation == "exchange":
            return [x[1:] for x in self.arguments[1]] == [x[1:] for x in other.arguments[1]]
        own, others = self.arguments[0], other.arguments[0]
        is_uneven = self.operation == "all_to_all"
        return bool(own.dtype == others.dtype and (is_uneven or own.shape == others.shape))


@dataclass
class _Stream:
    group: _Group
    index: int
    calls: list[_Call] = field(default_factory=list)
    #: Of the collectives under None, and of the receives under their peers.
    counts: Counter[int | None] = field(default_factory=Counter)

    def next_number(self, key: int | None) -> int:
        self.counts[key] += 1
        return self.counts[key] - 1


class Leaders:
    """What the leaders share."""

    def __init__(self) -> None:
        self.ranks: list[int] = []
        self.groups: dict[GroupKey, _Group] = {}
        self.on_group: Callable[[Sequence[int]], None] = lambda _: None
        #: Gets a rank, and a peer that it sends to or receives from.
        self.on_message: Callable[[int, int], None] = lambda *_: None
        #: Gets the root of a broadcast of integers, which no other rank could make up.
        self.on_root: Callable[[int], None] = lambda _: None


def _kept(payload: Payload) -> Payload:
    data = None if payload.data is None else memoryview(bytes(payload.data))
    return payload._replace(data=data)


def _received(payload: Payload | None, dtype: str, count: int) -> memoryview | StandIn:
    if payload is None or payload.data is None or (payload.dtype, *payload.shape) != (dtype, count):
        return StandIn(None)
    return payload.data if payload.is_computed else StandIn(payload.data)


def _is_shift(index: int, size: int, sends: Any, receives: Any) -> bool:
    """As in a ring, whose members all do the same."""
    sent = [((peer - index) % size, x.dtype, *x.shape) for peer, x in sends]
    return sorted(sent) == sorted(((index - peer) % size, *rest) for peer, *rest in receives)


class HollowEndpoint(Endpoint):
    def __init__(
        self,
        index: int,
        audit: Audit,
        recording: RankRecording,
        leaders: Leaders,
        leader: "HollowEndpoint | None",
    ) -> None:
        """`leader` is the one that it follows, if it is a follower."""
        super().__init__(index, audit, recording)
        self._leaders, self._leader = leaders, leader
        self._streams: list[_Stream] = []

    def declare_group(self, site: Site, name: tuple[int, str], members: tuple[int, ...]) -> None:
        super().declare_group(site, name, members)
        if self.index in members:
            self._leaders.on_group(members)

    def open_channel(self, site: Site, name: str, members: tuple[int, ...]) -> None:
        super().open_channel(site, name, members)
        if (group := self._leaders.groups.get((name, members))) is None:
            group = self._leaders.groups[name, members] = _Group(members)
        self._streams.append(_Stream(group, group.indices[self.index]))

    def post(
        self, number: int, site: Site, note: str, is_needed: bool, operation: str, *arguments: Any
    ) -> None:
        super().post(number, site, note, is_needed, operation)
        stream = self._streams[number]
        if operation == "exchange":
            call = self._post_exchange(stream, site, is_needed, *arguments)
        else:
            arguments = _kept(arguments[0]), *arguments[1:]
            call = _Call(operation, arguments, is_needed, [stream.next_number(None)])
            self._post_collective(stream, site, call)
        stream.calls.append(call)

    def take_results(self, wait: Wait) -> Results | None:
        results: Results = []
        for position in range(wait.delivered, wait.calls):
            call = self._streams[wait.channel].calls[position]
            if not call.is_needed:
                count = len(call.arguments[1]) if call.operation == "exchange" else 1
                results.append([StandIn(None)] * count)
            elif (values := self._values_of(wait.channel, position)) is not None:
                results.append(values)
            else:
                return None
        return results

    def _require_member(self, stream: _Stream, site: Site, role: str, index: int) -> None:
        if not 0 <= index < (size := len(stream.group.members)):
            raise Fault(
                f"rank {self.index}, in {site}: {role} {index} is outside a group of {size}; give "
                f"its index in the group, from 0 to {size - 1}"
            )

    def _post_collective(self, stream: _Stream, site: Site, call: _Call) -> None:
        has_root = call.operation in ("broadcast", "all_reduce") and call.arguments[-1] is not None
        if has_root:
            self._require_member(stream, site, "root", call.arguments[-1])
        if self._leader is None:
            stream.group.posted[call.numbers[0]][stream.index] = call
            if (
                call.operation == "broadcast"
                and call.is_needed
                and "int" in call.arguments[0].dtype
            ):
                self._leaders.on_root(stream.group.members[call.arguments[-1]])

    def _post_exchange(
        self, stream: _Stream, site: Site, is_needed: bool, sends: Any, receives: Any, rooted: bool
    ) -> _Call:
        group, sends = stream.group, [(peer, _kept(x)) for peer, x in sends]
        peers = [message[0] for message in (*sends, *receives)]
        for peer in peers:
            self._require_member(stream, site, "peer", peer)
        if self._leader is None:
            for peer, payload in sends:
                group.messages[stream.index, peer].append(payload)
            if not rooted and not _is_shift(stream.index, len(group.members), sends, receives):
                for peer in peers:
                    self._leaders.on_message(self.index, group.members[peer])
        numbers = [stream.next_number(peer) for peer, _, _ in receives]
        return _Call("exchange", (sends, receives), is_needed, numbers)

    def _values_of(self, channel: int, position: int) -> Values | None:
        stream = self._streams[channel]
        call, model = stream.calls[position], self._model_for(channel, position)
        if call.operation == "exchange":
            if model is None:
                return [self._echo(call, at) for at in range(len(call.numbers))]
            return model._messages(model._streams[channel], position)
        settled = {stream.index: call} if model is None else model._settle(channel, position)
        if settled is None:
            return None
        given: Contributions = {index: each.arguments for index, each in settled.items()}
        size = len(stream.group.members)
        return [result_of(call.operation, call.arguments, stream.index, size, given)]

    def _model_for(self, channel: int, position: int) -> "HollowEndpoint | None":
        """The leader whose results the call gets, or None if that made no such call."""
        if self._leader is None:
            return self
        if channel >= len(self._leader._streams):
            return None
        own, other = self._streams[channel], self._leader._streams[channel]
        is_alike = len(own.group.members) == len(other.group.members) and position < len(
            other.calls
        )
        is_alike = is_alike and own.calls[position].agrees_with(other.calls[position])
        return self._leader if is_alike else None

    def _settle(self, channel: int, position: int) -> dict[int, _Call] | None:
        stream = self._streams[channel]
        group, call = stream.group, stream.calls[position]
        (number,) = call.numbers
        if number not in group.settled:
            present = sum(rank in group.indices for rank in self._leaders.ranks)
            if len(group.posted[number]) < present:
                return None
            group.settled[number] = dict(group.posted[number])
        settled = group.settled[number]
        # Calls that disagree never end, and the trace says why.
        return settled if all(map(call.agrees_with, settled.values())) else None

    def _messages(self, stream: _Stream, position: int) -> Values | None:
        call, values = stream.calls[position], []
        for at, (peer, dtype, count) in enumerate(call.arguments[1]):
            if stream.group.members[peer] not in self._leaders.ranks:
                values.append(self._echo(call, at))
                continue
            sent = stream.group.messages[peer, stream.index]
            if call.numbers[at] >= len(sent):
                return None
            values.append(_received(sent[call.numbers[at]], dtype, count))
        return values

    def _echo(self, call: _Call, at: int) -> memoryview | StandIn:
        """In a ring or a gather, a peer that does not run is taken to send what this rank does."""
        sends, receives = call.arguments
        return _received(sends[at % len(sends)][1] if sends else None, *receives[at][1:])
