"""A process group that hands each call to the simulator. Peers and roots are indices in it."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .._native import InputError, Reduction
from ._arguments import listed, operator_name, reduction_of, require_fit, root_of, split_counts
from ._buffers import Buffer
from ._comparing.shadows import ShadowBuffer, has_shadow, scale_shadows
from ._nccl import UNSAFE_SEND, Communicators, meet, message_of, require_contiguous
from ._patching import unsupported
from ._private import GroupBase, premultiplier, without_function_modes
from ._rank import Channel, Rank
from ._simulator.messages import Payload
from ._sites import lines_of_direct_call
from ._tracing.steps import GroupNames
from ._work import Work

Tensors = Sequence[Any]
#: A send or a receive: the peer, the tensor and the tag.
Transfer = tuple[int, Any, int]
#: With each, whether it is a send.
Batch = list[tuple[bool, Transfer]]


class SimulatedGroup(GroupBase):
    def __init__(
        self,
        rank: Rank,
        members: Sequence[int],
        name: str,
        description: str,
        make_communicators: Callable[..., Communicators] | None,
    ) -> None:
        """Without communicators, it has gloo's tags, and copies its buffers at each call."""
        super().__init__(members.index(rank.index), len(members), name, description)
        self._rank, self.members = rank, members
        self._names = rank.names_for(name, description, members)
        self._channel = rank.open_channel(self._names, members)
        self._tagged = {0: self._channel}
        self._batched: deque[Work] = deque()
        self._coalesced: Batch | None = None
        self._splits = 0
        self._nccl = None
        if make_communicators is not None:
            self._nccl = make_communicators(rank, self._names, members, self._channel)
        self.has_nccl = self._nccl is not None

    def declare_replica(self, call: str, digests: dict[str, int], key: Any) -> None:
        self._rank.begin_call(call)
        self._rank.link.tell("declare_replica", self._channel.number, self._rank.site, digests, key)

    def split(self, parts: Sequence[Sequence[int]], description: str) -> "SimulatedGroup | None":
        """As ncclCommSplit does. Each part lists indices in this group."""
        self._rank.begin_call("split_group")
        if self._nccl is None:
            unsupported("split_group on a group that is not NCCL's", "use new_group")
        self._nccl.connect()
        meet(
            self._rank,
            self._channel,
            "split_group blocks until every member of the parent calls it.",
        )
        self._splits += 1
        for part in parts:
            if self.rank() in part:
                members = [self.members[index] for index in part]
                name = f"{self._names.own}, split {self._splits}"
                return SimulatedGroup(
                    self._rank, members, name, description, self._nccl.eager_kind()
                )
        return None

    def _nccl_for(self, tensors: Tensors) -> Communicators | None:
        return self._nccl if self._nccl is not None and self._nccl.takes(tensors) else None

    def _connect_for(self, tensors: Tensors) -> bool:
        """Says whether a call on the group's own stream is NCCL's, and if so connects the group."""
        nccl = self._nccl_for(tensors)
        if nccl is not None:
            nccl.connect()
        return nccl is not None

    def _begin(self, method: str, contiguous: Tensors = ()) -> None:
        """`contiguous` are the tensors that NCCL uses in place. It copies those in a list."""
        self._rank.begin_call(method)
        if contiguous and self._nccl_for(contiguous):
            require_contiguous(self._rank.site.call, contiguous)

    def _claim(self, source: Buffer | None, result: Buffer | None) -> bool:
        """Readies the group's next collective, and says whether it is NCCL's."""
        sources, results = ([buffer] if buffer else [] for buffer in (source, result))
        is_nccl = self._connect_for([x for buffer in sources + results for x in buffer.tensors])
        if is_nccl:
            self._rank.claim(self._channel, sources, results)
        return is_nccl

    def _post(
        self, is_nccl: bool, x: Buffer | None, result: Buffer | None, tensors: Tensors, *call: Any
    ) -> Work:
        """`call` is the operation's name, the payload of `x`, and the other arguments."""
        results = [result] if result else []
        self._rank.post(self._channel, call, results)
        if x is not None and self._is_shadowed(x):
            (name, payload, *rest), shadow = call, ShadowBuffer(x)
            again = name, shadow.read_like(payload), *rest
            self._rank.post(self._channel, again, list(map(ShadowBuffer, results)))
        return Work(self._rank, self._channel, is_nccl, tensors)

    def _is_shadowed(self, buffer: Buffer) -> bool:
        return self._rank.shadows is not None and has_shadow(buffer)

    def _with_shadows(self, messages: Sequence[tuple[int, Any]]) -> list[tuple[int, Buffer]]:
        """A shadow travels in its message's batch, since a batch of its own could deadlock."""
        buffers: list[tuple[int, Buffer]] = []
        for peer, tensor in messages:
            buffers.append((peer, buffer := Buffer([tensor])))
            if self._is_shadowed(buffer):
                buffers.append((peer, ShadowBuffer(buffer)))
        return buffers

    def _prepare_reduction(
        self, x: Buffer, result: Buffer | None, opts: Any, has_root: bool = False
    ) -> tuple[bool, Buffer, Reduction]:
        """Whether the call is NCCL's, what is to be reduced, and how."""
        # `opts` may be a call's options, a ReduceOp, or None for a sum.
        operator = getattr(opts, "reduceOp", opts)
        name = operator_name(operator)
        is_premultiplied = name == "PREMUL_SUM" and self.has_nccl
        reduction = reduction_of("SUM" if is_premultiplied else name, x)
        is_nccl = self._claim(x, result)
        # A reduce's root often has a line of its own.
        if is_nccl and not has_root and (lines := lines_of_direct_call()):
            self._rank.link.tell("declare_reduction", self._channel.number, self._rank.site, lines)
        scaled = x.scaled(premultiplier(operator)) if is_premultiplied else x
        if is_premultiplied and self._is_shadowed(x):
            scale_shadows(x.tensors, scaled.tensors, premultiplier(operator))
        return is_nccl, scaled, reduction

    def _require_one_each(self, call: str, tensors: Tensors) -> None:
        if len(tensors) != self.size():
            raise InputError(
                f"{call}: the list has {len(tensors)} tensors, but the group has {self.size()} "
                "ranks; give one for each"
            )

    # Reductions.

    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        tensors = listed(tensors)
        self._begin("all_reduce", tensors)
        result = Buffer(tensors)
        is_nccl, x, reduction = self._prepare_reduction(result, result, opts)
        return self._post(is_nccl, x, result, tensors, "all_reduce", x.read(), reduction, None)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        self._begin("reduce", tensors)
        return self._reduce(tensors, tensors, opts, root_of(opts))

    def _reduce(self, results: Tensors, sources: Tensors, opts: Any, root: int) -> Work:
        x, result = Buffer(sources), Buffer(results) if root == self.rank() else None
        if result is not None:
            require_fit("reduce_scatter", result, x, x.count)
        is_nccl, x, reduction = self._prepare_reduction(x, result, opts, has_root=True)
        return self._post(is_nccl, x, result, results, "all_reduce", x.read(), reduction, root)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        self._begin("reduce_scatter", outputs)
        (parts,) = inputs
        self._require_one_each("reduce_scatter", parts)
        if len({part.numel() for part in parts}) == 1:
            return self._reduce_scatter(outputs, parts, opts)
        return [self._reduce(outputs, [part], opts, root) for root, part in enumerate(parts)][-1]

    def reduce_scatter_single(self, output: Any, source: Any, opts: Any = None) -> Work:
        self._begin("reduce_scatter_tensor", [output, source])
        return self._reduce_scatter([output], [source], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return [self.reduce_scatter_single(output, source, opts) for output, source in pairs][-1]

    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced

    def _reduce_scatter(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        x, result = Buffer(inputs), Buffer(outputs)
        if x.count % self.size() != 0:
            raise InputError(
                f"reduce_scatter: {x.count} elements do not divide among {self.size()} ranks; "
                f"pad to {x.count + -x.count % self.size()}"
            )
        require_fit("reduce_scatter", result, x, x.count // self.size())
        is_nccl, x, reduction = self._prepare_reduction(x, result, opts)
        call = "reduce_scatter", x.read(self.size()), reduction
        return self._post(is_nccl, x, result, outputs, *call)

    def barrier(self, opts: Any = None) -> Work:
        """As in NCCL it is a tiny all-reduce, here of a type that is unlikely to match a user's."""
        self._rank.begin_call("barrier")
        token = Payload("int8", [1], memoryview(bytes(1)))
        work = self._post(
            self._claim(None, None), None, None, [], "all_reduce", token, Reduction.sum, None
        )
        work.is_barrier = True
        return work

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        self.barrier().wait()

    # Collectives that only move data.

    def broadcast(self, tensors: Any, opts: Any = None) -> Work:
        tensors = listed(tensors)
        self._begin("broadcast", tensors)
        return self._broadcast(tensors, tensors, root_of(opts))

    def _broadcast(self, results: Tensors, sources: Tensors, root: int) -> Work:
        x, result = Buffer(sources), Buffer(results)
        require_fit("all_gather", result, x, x.count)
        is_root = root == self.rank()
        written = None if is_root and results is sources else result
        is_nccl = self._claim(x if is_root else None, written)
        return self._post(is_nccl, x, written, results, "broadcast", x.read(), root)

    @without_function_modes()
    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        self._begin("all_gather", inputs)
        (parts,) = outputs
        self._require_one_each("all_gather", parts)
        if len({part.numel() for part in parts}) == 1:
            return self._all_gather(parts, inputs)
        return [
            self._broadcast([part], inputs if root == self.rank() else [part], root)
            for root, part in enumerate(parts)
        ][-1]

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        self._rank.begin_call("all_gather_coalesced")
        self._require_one_each("all_gather_coalesced", outputs)
        return self._all_gather([part for parts in outputs for part in parts], inputs)

    def all_gather_single(self, output: Any, source: Any, opts: Any = None) -> Work:
        self._begin("all_gather_into_tensor", [output, source])
        return self._all_gather([output], [source])

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return [self.all_gather_single(output, source) for output, source in pairs][-1]

    allgather_into_tensor_coalesced = all_gather_single_coalesced

    def _all_gather(self, outputs: Tensors, inputs: Tensors) -> Work:
        x, result = Buffer(inputs), Buffer(outputs)
        require_fit("all_gather", result, x, x.count * self.size())
        return self._post(self._claim(x, result), x, result, outputs, "all_gather", x.read())

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        self._begin("all_to_all", [*outputs, *inputs])
        self._require_one_each("all_to_all", outputs)
        self._require_one_each("all_to_all", inputs)
        x, result = Buffer(inputs), Buffer(outputs)
        require_fit("all_to_all", result, x, result.count)
        is_nccl = self._claim(x, result)
        return self._post(
            is_nccl, x, result, outputs, "all_to_all", x.read(), x.counts, result.counts
        )

    def all_to_all_single(
        self,
        output: Any,
        source: Any,
        output_splits: Sequence[int] | None,
        input_splits: Sequence[int] | None,
        opts: Any = None,
    ) -> Work:
        self._begin("all_to_all_single", [output, source])
        x, result = Buffer([source]), Buffer([output])
        require_fit("all_to_all_single", result, x, result.count)
        sent = split_counts("input", source, input_splits, self.size())
        received = split_counts("output", output, output_splits, self.size())
        is_nccl = self._claim(x, result)
        return self._post(is_nccl, x, result, [output], "all_to_all", x.read(), sent, received)

    alltoall_base = all_to_all_single

    # Point to point. Gather and scatter are made of it, as they are on NCCL.

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        self._rank.begin_call("gather")
        parts = outputs[0] if root_of(opts) == self.rank() else []
        if parts:
            self._require_one_each("gather", parts)
        return self._exchange_as_group([(root_of(opts), inputs[0])], list(enumerate(parts)))

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        self._rank.begin_call("scatter")
        parts = inputs[0] if root_of(opts) == self.rank() else []
        if parts:
            self._require_one_each("scatter", parts)
        return self._exchange_as_group(list(enumerate(parts)), [(root_of(opts), outputs[0])])

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work | None:
        return self._transfer("send", tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work | None:
        return self._transfer("recv", tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> NoReturn:
        unsupported("recv without src", "name the sender, as NCCL demands")

    @without_function_modes()
    def begin_batch(self, operations: Sequence[Any]) -> None:
        """Posts the whole batch. The sends and receives that torch makes next fetch handles."""
        self._rank.begin_call("batch_isend_irecv")
        self._batched = deque(
            self._post_batch(
                [(x.op.__name__ == "isend", (x.group_peer, x.tensor, x.tag)) for x in operations]
            )
        )

    def start_coalescing(self) -> None:
        if not self.has_nccl:
            unsupported("_coalescing_manager with a device on gloo", "use batch_isend_irecv")
        self._coalesced = []

    def end_coalescing(self) -> Work | None:
        """Collectives have been posted already, and the group's last call ends after them."""
        self._rank.begin_call("_coalescing_manager")
        batch, self._coalesced = self._coalesced, None
        if batch:
            return self._post_batch(batch)[-1]
        return Work(self._rank, self._channel, True, []) if self._channel.posted else None

    def _post_batch(self, batch: Batch) -> list[Work]:
        is_nccl = self._connect_for([tensor for _, (_, tensor, _) in batch])
        tags = [0 if is_nccl else tag for _, (_, _, tag) in batch]
        by_tag: dict[int, tuple[list[tuple[int, Any]], ...]] = {tag: ([], []) for tag in tags}
        for tag, (is_send, transfer) in zip(tags, batch, strict=True):
            by_tag[tag][not is_send].append(transfer[:2])
            if is_nccl:
                self._declare(self._channel, is_send, transfer)
        works = {
            tag: self._exchange(self._channel_for(tag), sends, receives, is_nccl)
            for tag, (sends, receives) in by_tag.items()
        }
        return [works[tag] for tag in tags]

    def _transfer(self, method: str, tensors: Tensors, peer: int, tag: int) -> Work | None:
        if self._batched:
            return self._batched.popleft()
        if self._coalesced is not None:
            self._coalesced += [(method == "send", (peer, tensor, tag)) for tensor in tensors]
            return None
        self._rank.begin_call(method)
        # The simulator reports a peer that is outside the group.
        nccl = self._nccl_for(tensors) if 0 <= peer < self.size() else None
        channel, index = nccl.for_peer(peer) if nccl else (self._channel_for(tag), peer)
        for tensor in tensors if nccl else ():
            self._declare(channel, method == "send", (peer, tensor, tag))
        messages = [(index, tensor) for tensor in tensors]
        sends, receives = (messages, []) if method == "send" else ([], messages)
        return self._exchange(channel, sends, receives, nccl is not None)

    def _declare(self, channel: Channel, is_send: bool, transfer: Transfer) -> None:
        (peer, tensor, tag), site = transfer, self._rank.site
        if 0 <= peer < self.size():
            message = message_of(site.call, self.members[peer], tag, tensor)
            self._rank.link.tell("declare_message", channel.number, site, is_send, message)

    def _exchange_as_group(
        self, sends: Sequence[tuple[int, Any]], receives: Sequence[tuple[int, Any]]
    ) -> Work:
        is_nccl = self._connect_for([tensor for _, tensor in (*sends, *receives)])
        return self._exchange(self._channel, sends, receives, is_nccl, is_rooted=True)

    def _exchange(
        self,
        channel: Channel,
        sends: Sequence[tuple[int, Any]],
        receives: Sequence[tuple[int, Any]],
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
        if tag not in self._tagged:
            names = GroupNames(*(f"{name}, tag {tag}" for name in self._names))
            self._tagged[tag] = self._rank.open_channel(names, self.members)
        return self._tagged[tag]
