"""A process group's sends and receives, alone or in batches. Peers are indices in the group."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from ._buffers import Buffer
from ._comparing.shadows import ShadowBuffer
from ._nccl import UNSAFE_SEND, Communicators, connect_for, goes_to_nccl, message_of
from ._patching import unsupported
from ._private import without_function_modes
from ._rank import Channel, Rank
from ._tracing.steps import GroupNames
from ._work import Work

#: Each is a peer, and the tensor that is sent to it or received from it.
Messages = Sequence[tuple[int, Any]]


class _Transfer(NamedTuple):
    """A send or a receive."""

    is_send: bool
    peer: int
    tensor: Any
    tag: int


class PointToPoint:
    def __init__(
        self,
        rank: Rank,
        names: GroupNames,
        members: Sequence[int],
        channel: Channel,
        nccl: Communicators | None,
    ) -> None:
        """`channel` is the one that the group's collectives use."""
        self._rank, self._names, self._members = rank, names, members
        self._channel, self._nccl = channel, nccl
        #: Gloo matches the messages of each tag separately, and NCCL ignores tags.
        self._channels_by_tag = {0: channel}
        #: The handles of a batch that has been posted, which torch has yet to fetch.
        self._batched: deque[Work] = deque()
        self._coalesced: list[_Transfer] | None = None

    def transfer(self, method: str, tensors: Sequence[Any], peer: int, tag: int) -> Work | None:
        """`method` is "send" or "recv"."""
        if self._batched:
            return self._batched.popleft()
        transfers = [_Transfer(method == "send", peer, tensor, tag) for tensor in tensors]
        if self._coalesced is not None:
            self._coalesced += transfers
            return None
        self._rank.begin_call(method)
        # The simulator reports a peer that is outside the group.
        is_nccl = self._is_member(peer) and goes_to_nccl(self._nccl, tensors)
        if self._nccl is not None and is_nccl:
            channel, index = self._nccl.for_peer(peer)
            for transfer in transfers:
                self._declare(channel, transfer)
        else:
            channel, index = self._channel_for(tag), peer
        messages = [(index, tensor) for tensor in tensors]
        sends, receives = (messages, []) if method == "send" else ([], messages)
        return self._exchange(channel, sends, receives, is_nccl)

    def exchange_with_root(self, sends: Messages, receives: Messages) -> Work:
        """This rank's part of a gather or a scatter."""
        is_nccl = connect_for(self._nccl, [tensor for _, tensor in (*sends, *receives)])
        return self._exchange(self._channel, sends, receives, is_nccl, is_rooted=True)

    @without_function_modes()
    def begin_batch(self, operations: Sequence[Any]) -> None:
        """Posts the whole batch. The sends and receives that torch makes next fetch handles."""
        self._rank.begin_call("batch_isend_irecv")
        batch = [
            _Transfer(x.op.__name__ == "isend", x.group_peer, x.tensor, x.tag) for x in operations
        ]
        self._batched = deque(self._post_batch(batch))

    def start_coalescing(self) -> None:
        if self._nccl is None:
            unsupported("_coalescing_manager with a device on gloo", "use batch_isend_irecv")
        self._coalesced = []

    def end_coalescing(self) -> Work | None:
        """Collectives have been posted already, and the group's last call ends after them."""
        self._rank.begin_call("_coalescing_manager")
        batch, self._coalesced = self._coalesced, None
        if batch:
            return self._post_batch(batch)[-1]
        return Work(self._rank, self._channel, True, []) if self._channel.posted else None

    def _post_batch(self, batch: Sequence[_Transfer]) -> list[Work]:
        is_nccl = connect_for(self._nccl, [transfer.tensor for transfer in batch])
        tags = [0 if is_nccl else transfer.tag for transfer in batch]
        by_tag: dict[int, tuple[list[tuple[int, Any]], ...]] = {tag: ([], []) for tag in tags}
        for tag, transfer in zip(tags, batch, strict=True):
            sends, receives = by_tag[tag]
            (sends if transfer.is_send else receives).append((transfer.peer, transfer.tensor))
            if is_nccl:
                self._declare(self._channel, transfer)
        works = {
            tag: self._exchange(self._channel_for(tag), sends, receives, is_nccl)
            for tag, (sends, receives) in by_tag.items()
        }
        return [works[tag] for tag in tags]

    def _is_member(self, peer: int) -> bool:
        return 0 <= peer < len(self._members)

    def _declare(self, channel: Channel, transfer: _Transfer) -> None:
        """Tells the simulator the tag and the strides, which it compares with the peer's."""
        (is_send, peer, tensor, tag), site = transfer, self._rank.site
        if self._is_member(peer):
            message = message_of(site.call, self._members[peer], tag, tensor)
            self._rank.link.tell("declare_message", channel.number, site, is_send, message)

    def _with_shadows(self, messages: Messages) -> list[tuple[int, Buffer]]:
        """A shadow travels in its message's batch, since a batch of its own could deadlock."""
        buffers: list[tuple[int, Buffer]] = []
        for peer, tensor in messages:
            buffers.append((peer, buffer := Buffer([tensor])))
            if self._rank.is_shadowed(buffer):
                buffers.append((peer, ShadowBuffer(buffer)))
        return buffers

    def _exchange(
        self,
        channel: Channel,
        sends: Messages,
        receives: Messages,
        is_nccl: bool,
        is_rooted: bool = False,
    ) -> Work:
        outgoing, incoming = self._with_shadows(sends), self._with_shadows(receives)
        results = [x for _, x in incoming]
        if is_nccl:
            self._rank.claim(channel, [x for _, x in outgoing], results)
        sent = [(peer, x.read()) for peer, x in outgoing]
        expected = [(peer, x.element_name, x.count) for peer, x in incoming]
        note = UNSAFE_SEND if is_nccl and not receives else ""
        self._rank.post(channel, ("exchange", sent, expected, is_rooted), results, note)
        return Work(self._rank, channel, is_nccl, [tensor for _, tensor in receives])

    def _channel_for(self, tag: int) -> Channel:
        if tag not in self._channels_by_tag:
            names = GroupNames(*(f"{name}, tag {tag}" for name in self._names))
            self._channels_by_tag[tag] = self._rank.open_channel(names, self._members)
        return self._channels_by_tag[tag]
