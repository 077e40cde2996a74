"""A process group that hands each call to the simulator. Peers and roots are indices in it."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from .._native import Array, InputError, Pending, Reduction
from ._buffers import Buffer, can_be_added
from ._private import GroupBase, unsupported
from ._rank import Channel, Rank, Work

Tensors = Sequence[Any]

_REDUCTIONS = {
    "SUM": Reduction.sum,
    "AVG": Reduction.mean,
    "MAX": Reduction.max,
    "MIN": Reduction.min,
    "PRODUCT": Reduction.product,
}


def _reduction(options: Any, buffer: Buffer) -> Reduction:
    """`options` may be a call's options, a ReduceOp, or None for a sum."""
    operator = getattr(options, "reduceOp", options)
    name = "SUM" if operator is None else getattr(operator, "op", operator).name
    if name not in _REDUCTIONS:
        unsupported(f"ReduceOp.{name}", f"use one of {', '.join(_REDUCTIONS)}")
    if not can_be_added(buffer.dtype):
        unsupported(f"reducing {buffer.dtype}", "convert it to a wider type")
    if buffer.dtype == torch.bool or buffer.dtype.is_complex:
        allowed = ("SUM", "AVG") if buffer.dtype.is_complex else ("SUM", "MAX", "MIN", "PRODUCT")
        if name not in allowed:
            unsupported(f"ReduceOp.{name} of {buffer.dtype}", f"use one of {', '.join(allowed)}")
    # A sum of booleans is their `or`.
    return Reduction.max if (buffer.dtype, name) == (torch.bool, "SUM") else _REDUCTIONS[name]


def _root(options: Any) -> int:
    return int(getattr(options, "rootRank", options or 0))


def _listed(tensors: Any) -> Tensors:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def _require_fit(call: str, result: Buffer, source: Buffer, count: int) -> None:
    if result.dtype != source.dtype or result.count != count:
        raise InputError(
            f"{call}: the result is {source.element_name}[{count}], but its buffer is "
            f"{result.element_name}[{result.count}]; give one of the result's type and size"
        )


def _split_counts(role: str, tensor: Any, splits: Sequence[int], parts: int) -> list[int]:
    """From rows to the simulator's elements."""
    rows = tensor.shape[0] if tensor.dim() > 0 else 1
    if not splits and rows % parts != 0:
        raise InputError(
            f"all_to_all_single: the {role}'s {rows} rows do not divide among {parts} ranks; "
            "pad them, or give split sizes"
        )
    splits = [int(split) for split in splits] or [rows // parts] * parts
    if len(splits) != parts or sum(splits) != rows or min(splits) < 0:
        raise InputError(
            f"all_to_all_single: the {role}'s split sizes are {splits!s:.200}; give {parts} "
            f"sizes that add up to its {rows} rows"
        )
    row_count = Buffer([tensor]).count // max(rows, 1)
    return [split * row_count for split in splits]


class SimulatedGroup(GroupBase):
    def __init__(
        self, rank: Rank, index: int, members: Sequence[int], name: str, description: str
    ) -> None:
        super().__init__(index, len(members), name, description)
        self._rank, self._native = rank, rank.native
        self._members = members
        self._label = "world" if description == "default_pg" else name
        self._channel = rank.open_channel(self._label, members)
        self._group = self._channel.group
        self._tagged = {0: self._channel}
        self._batched: deque[Work] = deque()

    def _work(self, pending: Pending, destination: Buffer | None, tensors: Tensors) -> Work:
        work = Work(self._rank, self._channel, pending, [destination] if destination else [])
        work.tensors = list(tensors)
        return work

    def _require_one_each(self, call: str, tensors: Tensors) -> None:
        if len(tensors) != self.size():
            raise InputError(
                f"{call}: the list has {len(tensors)} tensors, but the group has {self.size()} "
                "ranks; give one for each"
            )

    # Reductions.

    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        self._rank.begin_call("all_reduce")
        tensors = _listed(tensors)
        x = Buffer(tensors)
        pending = self._native.all_reduce(self._group, x.read(), _reduction(opts, x), None)
        return self._work(pending, x, tensors)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        self._rank.begin_call("reduce")
        return self._reduce(tensors, tensors, opts, _root(opts))

    def _reduce(self, results: Tensors, sources: Tensors, opts: Any, root: int) -> Work:
        x, result = Buffer(sources), Buffer(results) if root == self.rank() else None
        if result is not None:
            _require_fit("reduce_scatter", result, x, x.count)
        pending = self._native.all_reduce(self._group, x.read(), _reduction(opts, x), root)
        return self._work(pending, result, results)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        self._rank.begin_call("reduce_scatter")
        (parts,) = inputs
        self._require_one_each("reduce_scatter", parts)
        if len({part.numel() for part in parts}) == 1:
            return self._reduce_scatter(outputs, parts, opts)
        return [self._reduce(outputs, [part], opts, root) for root, part in enumerate(parts)][-1]

    def reduce_scatter_single(self, output: Any, source: Any, opts: Any = None) -> Work:
        self._rank.begin_call("reduce_scatter_tensor")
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
        _require_fit("reduce_scatter", result, x, x.count // self.size())
        pending = self._native.reduce_scatter(self._group, x.read(self.size()), _reduction(opts, x))
        return self._work(pending, result, outputs)

    def barrier(self, opts: Any = None) -> Work:
        """As in NCCL it is a tiny all-reduce, here of a type that is unlikely to match a user's."""
        self._rank.begin_call("barrier")
        token = Array("int8", [1], memoryview(bytes(1)))
        return self._work(
            self._native.all_reduce(self._group, token, Reduction.sum, None), None, []
        )

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        self.barrier().wait()

    # Collectives that only move data.

    def broadcast(self, tensors: Any, opts: Any = None) -> Work:
        self._rank.begin_call("broadcast")
        tensors = _listed(tensors)
        return self._broadcast(tensors, tensors, _root(opts))

    def _broadcast(self, results: Tensors, sources: Tensors, root: int) -> Work:
        x, result = Buffer(sources), Buffer(results)
        _require_fit("all_gather", result, x, x.count)
        pending = self._native.broadcast(self._group, x.read(), root)
        is_unchanged = root == self.rank() and results is sources
        return self._work(pending, None if is_unchanged else result, results)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        self._rank.begin_call("all_gather")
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
        self._rank.begin_call("all_gather_into_tensor")
        return self._all_gather([output], [source])

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return [self.all_gather_single(output, source) for output, source in pairs][-1]

    allgather_into_tensor_coalesced = all_gather_single_coalesced

    def _all_gather(self, outputs: Tensors, inputs: Tensors) -> Work:
        x, result = Buffer(inputs), Buffer(outputs)
        _require_fit("all_gather", result, x, x.count * self.size())
        return self._work(self._native.all_gather(self._group, x.read()), result, outputs)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        self._rank.begin_call("all_to_all")
        self._require_one_each("all_to_all", outputs)
        self._require_one_each("all_to_all", inputs)
        x, result = Buffer(inputs), Buffer(outputs)
        _require_fit("all_to_all", result, x, result.count)
        pending = self._native.all_to_all(self._group, x.read(), x.counts, result.counts)
        return self._work(pending, result, outputs)

    def all_to_all_single(
        self,
        output: Any,
        source: Any,
        output_splits: Sequence[int] | None,
        input_splits: Sequence[int] | None,
        opts: Any = None,
    ) -> Work:
        self._rank.begin_call("all_to_all_single")
        x, result = Buffer([source]), Buffer([output])
        _require_fit("all_to_all_single", result, x, result.count)
        sent = _split_counts("input", source, _sizes(input_splits), self.size())
        received = _split_counts("output", output, _sizes(output_splits), self.size())
        pending = self._native.all_to_all(self._group, x.read(), sent, received)
        return self._work(pending, result, [output])

    alltoall_base = all_to_all_single

    # Point to point. Gather and scatter are made of it, as they are on NCCL.

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        self._rank.begin_call("gather")
        parts = outputs[0] if _root(opts) == self.rank() else []
        if parts:
            self._require_one_each("gather", parts)
        return self._exchange([(_root(opts), inputs[0])], list(enumerate(parts)))

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        self._rank.begin_call("scatter")
        parts = inputs[0] if _root(opts) == self.rank() else []
        if parts:
            self._require_one_each("scatter", parts)
        return self._exchange(list(enumerate(parts)), [(_root(opts), outputs[0])])

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        if self._batched:
            return self._batched.popleft()
        self._rank.begin_call("send")
        return self._exchange([(peer, tensor) for tensor in tensors], [], tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        if self._batched:
            return self._batched.popleft()
        self._rank.begin_call("recv")
        return self._exchange([], [(peer, tensor) for tensor in tensors], tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> NoReturn:
        unsupported("recv without src", "name the sender, as NCCL demands")

    def begin_batch(self, operations: Sequence[Any]) -> None:
        """Posts the whole batch. The sends and receives that torch makes next fetch handles."""
        self._rank.begin_call("batch_isend_irecv")
        by_tag: dict[int, tuple[list[tuple[int, Any]], list[tuple[int, Any]]]] = {}
        for each in operations:
            sends, receives = by_tag.setdefault(each.tag, ([], []))
            (sends if each.op is dist.isend else receives).append((each.group_peer, each.tensor))
        works = {tag: self._exchange(*messages, tag) for tag, messages in by_tag.items()}
        self._batched = deque(works[each.tag] for each in operations)

    def _exchange(
        self, sends: Sequence[tuple[int, Any]], receives: Sequence[tuple[int, Any]], tag: int = 0
    ) -> Work:
        channel = self._channel_for(tag)
        results = [Buffer([tensor]) for _, tensor in receives]
        pending = self._native.exchange(
            channel.group,
            [(peer, Buffer([tensor]).read()) for peer, tensor in sends],
            [
                (peer, x.element_name, x.count)
                for (peer, _), x in zip(receives, results, strict=True)
            ],
        )
        work = Work(self._rank, channel, pending, results)
        work.tensors = [tensor for _, tensor in receives]
        return work

    def _channel_for(self, tag: int) -> Channel:
        if tag not in self._tagged:
            self._tagged[tag] = self._rank.open_channel(f"{self._label}, tag {tag}", self._members)
        return self._tagged[tag]


def _sizes(splits: Any) -> Sequence[int]:
    return [] if splits is None else list(splits)
