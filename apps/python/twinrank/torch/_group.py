"""A process group that hands each call to the simulator. Peers and roots are indices in it."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .._native import InputError, Reduction
from ._arguments import listed, operator_name, reduction_of, require_fit, root_of, split_counts
from ._buffers import Buffer
from ._comparing.shadows import ShadowBuffer, scale_shadows
from ._nccl import Communicators, connect_for, goes_to_nccl, meet, require_contiguous
from ._patching import unsupported
from ._point_to_point import PointToPoint
from ._private import GroupBase, premultiplier, without_function_modes
from ._rank import Rank
from ._simulator.messages import Payload
from ._sites import lines_of_direct_call
from ._work import Work

Tensors = Sequence[Any]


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
        self._splits = 0
        self._nccl = None
        if make_communicators is not None:
            self._nccl = make_communicators(rank, self._names, members, self._channel)
        self.has_nccl = self._nccl is not None
        self._point_to_point = PointToPoint(rank, self._names, members, self._channel, self._nccl)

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

    def _begin(self, method: str, contiguous: Tensors = ()) -> None:
        """`contiguous` are the tensors that NCCL uses in place. It copies those in a list."""
        self._rank.begin_call(method)
        if contiguous and goes_to_nccl(self._nccl, contiguous):
            require_contiguous(self._rank.site.call, contiguous)

    def _claim(self, source: Buffer | None, result: Buffer | None) -> bool:
        """Readies the group's next collective, and says whether it is NCCL's."""
        sources, results = ([buffer] if buffer else [] for buffer in (source, result))
        tensors = [x for buffer in sources + results for x in buffer.tensors]
        is_nccl = connect_for(self._nccl, tensors)
        if is_nccl:
            self._rank.claim(self._channel, sources, results)
        return is_nccl

    def _post(
        self, is_nccl: bool, x: Buffer | None, result: Buffer | None, tensors: Tensors, *call: Any
    ) -> Work:
        """`call` is the operation's name, the payload of `x`, and the other arguments."""
        results = [result] if result else []
        self._rank.post(self._channel, call, results)
        if x is not None and self._rank.is_shadowed(x):
            (name, payload, *rest), shadow = call, ShadowBuffer(x)
            again = name, shadow.read_like(payload), *rest
            self._rank.post(self._channel, again, list(map(ShadowBuffer, results)))
        return Work(self._rank, self._channel, is_nccl, tensors)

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
        if is_premultiplied and self._rank.is_shadowed(x):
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
        return self._point_to_point.exchange_with_root(
            [(root_of(opts), inputs[0])], list(enumerate(parts))
        )

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        self._rank.begin_call("scatter")
        parts = inputs[0] if root_of(opts) == self.rank() else []
        if parts:
            self._require_one_each("scatter", parts)
        return self._point_to_point.exchange_with_root(
            list(enumerate(parts)), [(root_of(opts), outputs[0])]
        )

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work | None:
        return self._point_to_point.transfer("send", tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work | None:
        return self._point_to_point.transfer("recv", tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> NoReturn:
        unsupported("recv without src", "name the sender, as NCCL demands")

    def begin_batch(self, operations: Sequence[Any]) -> None:
        self._point_to_point.begin_batch(operations)

    def start_coalescing(self) -> None:
        self._point_to_point.start_coalescing()

    def end_coalescing(self) -> Work | None:
        return self._point_to_point.end_coalescing()
