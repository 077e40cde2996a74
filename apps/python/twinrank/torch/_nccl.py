"""The rules of ProcessGroupNCCL that decide whether a program hangs or is refused."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._native import Reduction
from ._private import is_dense
from ._rank import Channel, Rank
from ._simulator.messages import Message, Payload
from ._tracing.steps import GroupNames

UNSAFE_SEND = (
    "NCCL may buffer a small send, so a program that needs a send to end before it is received "
    "can pass on GPUs until its messages grow."
)
_LAZY_GROUP = (
    "Without init_process_group(device_id=...), a group's first call blocks the host until every "
    "member makes one. That holds for batch_isend_irecv too."
)
_LAZY_PAIR = (
    "Without init_process_group(device_id=...), the first send or receive between two ranks blocks "
    "the host until both make one. Those in a batch_isend_irecv never meet those outside one."
)
_EAGER_GROUP = (
    "After init_process_group(device_id=...), making a group blocks until every rank does so."
)
_MEMORY_FORMATS = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)


def meet(rank: Rank, channel: Channel, note: str = _EAGER_GROUP) -> None:
    """Blocks the host until every member is here. The time that this takes is not predicted."""
    site = rank.site
    rank.site = site._replace(call=f"{site.call}, to set up its communicator")
    nothing = Payload("int8", [0], memoryview(b""))
    rank.post(channel, ("all_reduce", nothing, Reduction.sum, None), [], note)
    rank.site = site
    rank.wait(channel, channel.posted, is_timed=False)
    channel.awaited = channel.posted


def require_contiguous(call: str, tensors: Sequence[Any]) -> None:
    for tensor in tensors:
        if not any(tensor.is_contiguous(memory_format=each) for each in _MEMORY_FORMATS):
            _refuse(call, tensor, "contiguous")


def _refuse(call: str, tensor: Any, quality: str) -> None:
    raise ValueError(
        f"Tensors must be {quality} on NCCL, but {call} was given sizes {list(tensor.shape)} with "
        f"strides {list(tensor.stride())}; call contiguous() on it"
    )


def message_of(call: str, peer: int, tag: int, tensor: Any) -> Message:
    if tensor.is_contiguous():
        return Message(peer, tag, tensor.numel(), None)
    if not is_dense(tensor):
        _refuse(call, tensor, "non-overlapping and dense")
    axes = [axis for axis in zip(tensor.shape, tensor.stride(), strict=True) if axis[0] != 1]
    sizes, strides = zip(*axes, strict=True)
    return Message(peer, tag, tensor.numel(), (sizes, strides))


class Communicators:
    """A group's communicators. Lazy ones are made by their first call, and eager ones with it."""

    def __init__(
        self,
        rank: Rank,
        names: GroupNames,
        members: Sequence[int],
        channel: Channel,
        is_eager: bool,
        #: Whether a call on these tensors goes to NCCL. None if the group has no other back end.
        takes: Callable[[Sequence[Any]], bool] | None,
    ) -> None:
        self._rank, self._names, self._members, self._channel = rank, names, members, channel
        self._is_eager, self._takes = is_eager, takes
        # A group with two back ends has one channel, on which a member may be in a call of gloo's.
        self._is_connected = is_eager or takes is not None or len(members) == 1
        self._pairs: dict[int, Channel] = {}

    def eager_kind(self) -> Callable[..., "Communicators"]:
        """Makes those of a group that is split from this one."""
        return functools.partial(Communicators, is_eager=True, takes=self._takes)

    def takes(self, tensors: Sequence[Any]) -> bool:
        return self._takes is None or self._takes(tensors)

    def connect(self) -> None:
        if not self._is_connected:
            self._is_connected = True
            meet(self._rank, self._channel, _LAZY_GROUP)

    def for_peer(self, peer: int) -> tuple[Channel, int]:
        """The channel of a send or a receive outside a batch, and the peer's index on it."""
        own, other = self._rank.index, self._members[peer]
        if self._is_eager or own == other:
            return self._channel, peer
        if peer not in self._pairs:
            pair = sorted((own, other))
            names = GroupNames(
                f"{self._names.own}, between ranks {pair[0]} and {pair[1]}",
                f"{self._names.shared}, between two ranks",
            )
            self._pairs[peer] = self._rank.open_channel(names, pair)
            meet(self._rank, self._pairs[peer], _LAZY_PAIR)
        return self._pairs[peer], int(other > own)


def goes_to_nccl(communicators: Communicators | None, tensors: Sequence[Any]) -> bool:
    return communicators is not None and communicators.takes(tensors)


def connect_for(communicators: Communicators | None, tensors: Sequence[Any]) -> bool:
    """Says whether a call on the group's own stream is NCCL's, and if so connects the group."""
    if communicators is None or not communicators.takes(tensors):
        return False
    communicators.connect()
    return True
