"""Writes a rank's steps, each on its stream, with what it must wait for on the others."""

import pickle
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._native import Reduction, WaitKind
from .._simulator.messages import Link, Native, Payload
from .._streams import Clock, StreamOrder, Streams, merge

_MOST_UNSENT_RECORDS = 4096
#: The host's key in a `Clock`. No channel or CUDA stream has this number.
_HOST = -(2**31)
#: A trace's stream 1 is for groups that share a stream, and torch's never do.
_FIRST_FREE_STREAM = 2


class GroupNames(NamedTuple):
    #: The name that torch gives the group.
    own: str
    #: A name that other ranks' groups in the same role have too, such as "mesh_tp".
    shared: str


@dataclass
class _Stream:
    number: int
    steps: int = 0
    #: How many of the host's waits its steps already come after.
    host_steps: int = 0


class Steps:
    """Its records are calls of `_simulator.recording.RankRecording`."""

    def __init__(self, rank: int, link: Link, streams: Streams) -> None:
        self._rank, self._link, self._cuda = rank, link, streams
        self._records: list[tuple[Any, ...]] = []
        self._entries: dict[Hashable, int] = {}
        #: By their keys in a `Clock`: one for each CUDA stream and channel, and one for the host.
        self._streams = {streams.default.number: _Stream(0)}
        self._channels: dict[int, tuple[GroupNames, Sequence[int]]] = {}
        self._groups: dict[int, int] = {}

    def add(self, *record: Any) -> None:
        self._records.append(record)
        if len(self._records) >= _MOST_UNSENT_RECORDS:
            self.flush()

    def flush(self) -> None:
        # The simulator holds a whole round's records, and they are far smaller as bytes.
        if self._records:
            self._link.tell("record", pickle.dumps(self._records))
            self._records.clear()

    def entry(self, table: str, *value: Any) -> int:
        """The number by which later records refer to a call site, a kernel, a type or a module."""
        key = table, *value
        if (number := self._entries.get(key)) is None:
            number = self._entries[key] = len(self._entries)
            self.add("define", *key)
        return number

    def current_stream(self) -> int:
        return self._stream(self._cuda.current.number).number

    def add_kernel(self, site: int, kernel: int, is_recomputed: bool) -> None:
        self.add("add_kernel", site, *self._step_on(self._cuda.current), kernel, is_recomputed)

    def add_optimizer_step(self, site: int) -> None:
        self.add("add_wait", site, *self._step_on(self._cuda.current), WaitKind.optimizer_step)

    def add_host_wait(self, site: int, awaited: Clock, kind: WaitKind) -> None:
        if waits := self._waits(awaited, _HOST):
            host = self._stream(_HOST)
            host.steps += 1
            self.add("add_wait", site, waits, host.number, kind)

    def open_channel(self, number: int, names: GroupNames, members: Sequence[int]) -> None:
        self._channels[number] = names, members

    def add_call(self, site: int, channel: int, operation: str, *arguments: Any) -> None:
        """The arguments are those of the native rank's method."""
        names, members = self._channels[channel]
        # A collective of one rank moves nothing.
        if len(members) == 1 and operation != "exchange":
            return
        stream = self._stream(channel)
        if channel not in self._groups:
            self._groups[channel] = len(self._groups)
            self.add("add_group", *names, members, stream.number)
        waits = self._waits(self._cuda.current.frontier(), channel)
        stream.steps += 1
        if operation == "exchange":
            details = "add_exchange", *self._exchange(members, *arguments)
        else:
            details = "add_collective", *self._collective(operation, *arguments)
        self.add(details[0], site, waits, self._groups[channel], *details[1:])

    def _stream(self, key: int) -> _Stream:
        if (stream := self._streams.get(key)) is None:
            stream = self._streams[key] = _Stream(_FIRST_FREE_STREAM + len(self._streams) - 1)
        return stream

    def _step_on(self, order: StreamOrder) -> tuple[list[tuple[int, int]], int]:
        stream = self._stream(order.number)
        waits = self._waits(order.awaited, order.number)
        order.awaited = {}
        order.traced_steps = stream.steps = stream.steps + 1
        return waits, stream.number

    def _waits(self, awaited: Clock, own_key: int) -> list[tuple[int, int]]:
        host = self._streams.get(_HOST)
        if host is not None and own_key != _HOST:
            own = self._streams[own_key]
            if own.host_steps < host.steps:
                own.host_steps, awaited = host.steps, dict(awaited)
                merge(awaited, {_HOST: host.steps})
        # A group of one rank has calls that are no steps.
        return [
            (stream.number, min(steps, stream.steps))
            for key, steps in awaited.items()
            if key != own_key and steps and (stream := self._streams.get(key)) and stream.steps
        ]

    def _type(self, dtype: str, shape: Sequence[int]) -> int:
        return self.entry("type", Native("TensorType", (dtype, tuple(shape))))

    def _collective(self, operation: str, x: Payload, *rest: Any) -> tuple[Any, ...]:
        if operation == "all_to_all":
            return operation, self._type(x.dtype, ()), Reduction.sum, 0, *rest
        reduction, root = Reduction.sum, 0
        if operation == "broadcast":
            (root,) = rest
        elif rest:
            reduction = rest[0]
            if operation == "all_reduce" and rest[1] is not None:
                operation, root = "reduce", rest[1]
        return operation, self._type(x.dtype, x.shape), reduction, root, (), ()

    def _exchange(
        self,
        members: Sequence[int],
        sends: Sequence[tuple[int, Payload]],
        receives: Sequence[tuple[int, str, int]],
        is_rooted: bool,
    ) -> tuple[Any, ...]:
        """Peers are written as distances, so that the ranks of a ring can share one program.

        In a gather or a scatter they stay indices, since every rank names the same root.
        """
        own, size = members.index(self._rank), len(members)
        sent = [
            (peer if is_rooted else (peer - own) % size, self._type(x.dtype, x.shape))
            for peer, x in sends
        ]
        received = [
            (peer if is_rooted else (own - peer) % size, self._type(dtype, [count]))
            for peer, dtype, count in receives
        ]
        return not is_rooted, *(sorted(each, key=lambda x: x[0]) for each in (sent, received))
