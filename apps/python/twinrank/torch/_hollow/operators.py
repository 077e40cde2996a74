"""Computes an operator if its tensors are small, and otherwise only makes its results."""

import ctypes
from typing import Any

import torch

from ..._native import InputError
from .._private import Operator, map_leaves, tensors_in
from .._rank import Rank
from .._sites import find_site
from .._watcher import Runner
from . import memory
from .memory import State, state_of
from .routing import Routing
from .shapes import InputTensor, MetaResult, MetaResults, NewTensor, masks_of

#: After so many, a rank lets the simulator pass on its calls. See `Rank.end_turn`.
_OPERATORS_PER_TURN = 2000
#: These return a Python number or bool. `_local_scalar_dense` is what `item` calls.
_READS = ("_local_scalar_dense", "equal", "allclose")


def _stand_in_for(name: str, dtype: Any) -> Any:
    """The made-up value of a small result of that operator.

    A loss or a count is 1, so that dividing by it is safe. An index is 0, so that it is in range.
    `all` is true and `any` is false, so that a script's checks pass.
    """
    if dtype == torch.bool:
        return name == "all"
    return 1.0 if dtype.is_floating_point or dtype.is_complex else int(name == "sum")


def _is_dense_on_cpu(args: Any, kwargs: Any, inputs: list[Any]) -> bool:
    if (device := kwargs.get("device")) is not None and device.type != "cpu":
        return False
    if kwargs.get("layout") not in (None, torch.strided):
        return False
    first = args[0][0] if args and isinstance(args[0], list) and args[0] else next(iter(args), None)
    # Only a factory takes the shape of a meta tensor to the CPU.
    return not isinstance(first, torch.Tensor) or device is not None or bool(tensors_in(first))


class HollowOperators:
    def __init__(self, compute: Runner, rank: Rank, routing: Routing) -> None:
        assert rank.recorder is not None
        self._compute, self._recorder, self._routing = compute, rank.recorder, routing
        self._end_turn, self._calls = rank.end_turn, 0
        self._meta_results = MetaResults()

    def run(self, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
        self._calls += 1
        if self._calls % _OPERATORS_PER_TURN == 0:
            self._end_turn()
        if operator.name == "resize_":
            self._grow(args[0], torch.Size(args[1]).numel())
        is_passed_on = operator.is_query or operator.is_communication
        if is_passed_on or not _is_dense_on_cpu(args, kwargs, inputs):
            return self._compute(operator, args, kwargs, inputs)
        unread = operator.unread_tensors(args)
        states = [state_of(tensor.untyped_storage()) for tensor in inputs]
        # A result is known only as well as the least known of the tensors that are read.
        state = max(states[unread:], default=State.COMPUTED)
        if operator.name in _READS:
            return self._read(operator, args, kwargs, inputs, state)
        meta = self._meta_results.find(operator, args, kwargs)
        writes_hollow = operator.touches_values and State.HOLLOW in states[:unread]
        is_routed = state is State.STAND_IN and self._routing.applies(operator, args, kwargs)
        # An operator that fails on meta tensors may still run on real ones.
        is_small = isinstance(meta, Exception) or (
            meta.is_small if state is State.COMPUTED else meta.is_tiny
        )
        if is_small and not (state is State.HOLLOW or writes_hollow or is_routed):
            return self._compute_small(operator, args, kwargs, inputs, state)
        if isinstance(meta, Exception):
            raise self._explained(operator, meta)
        return self._skip(operator, args, kwargs, inputs, meta)

    def _compute_small(
        self, operator: Operator, args: Any, kwargs: Any, inputs: list[Any], state: State
    ) -> Any:
        self._check_masks(operator, args)
        result = self._compute(operator, args, kwargs, inputs)
        for tensor in tensors_in([result, operator.written(args, kwargs)]):
            memory.note_write(tensor, is_computed=state is State.COMPUTED)
            if operator.is_uninitialised:
                storage = tensor.untyped_storage()
                ctypes.memset(storage.data_ptr(), 0, storage.nbytes())
        return result

    def _skip(
        self, operator: Operator, args: Any, kwargs: Any, inputs: Any, meta: MetaResult
    ) -> Any:
        """Makes the operator's results without computing them."""
        self._check_masks(operator, args)
        for position, new in meta.resized.items():
            tensor = inputs[position]
            self._grow(tensor, new.size_bytes // tensor.itemsize, is_forced=True)
            tensor.as_strided_(new.shape, new.strides)
        for tensor in tensors_in(operator.written(args, kwargs)):
            memory.note_write(tensor, is_computed=False)

        def make(leaf: Any) -> Any:
            if isinstance(leaf, NewTensor):
                return self._make(operator, leaf)
            return inputs[leaf.position] if isinstance(leaf, InputTensor) else leaf

        result = map_leaves(make, meta.result)
        if self._routing.applies(operator, args, kwargs):
            result, assumption = self._routing.supply(result, args[0].shape[-1])
            self._recorder.note("assumption", f"{find_site(operator.name)} {assumption}")
        return result

    def _make(self, operator: Operator, new: NewTensor) -> Any:
        if new.size_bytes > memory.MOST_STAND_INS * new.dtype.itemsize:
            return memory.hollow_tensor(new.shape, new.strides, new.dtype, new.size_bytes)
        tensor = torch.empty_strided(new.shape, new.strides, dtype=new.dtype, device="cpu")
        memory.note_write(tensor, is_computed=False)
        return tensor.fill_(_stand_in_for(operator.name, new.dtype))

    def _grow(self, tensor: Any, elements: int, is_forced: bool = False) -> None:
        """Torch's own resizing would allocate, and refuses a hollow storage."""
        size_bytes = (tensor.storage_offset() + elements) * tensor.itemsize
        is_large = is_forced or elements > memory.most_computed(tensor.dtype)
        storage = tensor.untyped_storage()
        if size_bytes > storage.nbytes() and (is_large or memory.is_hollow(tensor)):
            memory.make_hollow(storage, size_bytes)

    def _read(self, operator: Operator, args: Any, kwargs: Any, inputs: Any, state: State) -> Any:
        if operator.name != "_local_scalar_dense" and state is not State.COMPUTED:
            self._warn(operator, "compares values that were not computed, and took them as equal")
            return True
        if state is State.HOLLOW:
            return _stand_in_for(operator.name, args[0].dtype)
        return self._compute(operator, args, kwargs, inputs)

    def _check_masks(self, operator: Operator, args: Any) -> None:
        if not all(map(memory.is_computed, masks_of(operator, args))):
            self._warn(operator, "selects by a mask that was not computed, so its size is a guess")

    def _warn(self, operator: Operator, text: str) -> None:
        self._recorder.note("warning", f"{find_site(operator.name)} {text}")

    def _explained(self, operator: Operator, error: Exception) -> Exception:
        if not isinstance(error, NotImplementedError) and "meta" not in str(error).lower():
            return error
        return InputError(
            f"{find_site(operator.name)} needs values that --no-values does not compute, to know "
            "the size of its result; give it a fixed size, or register a function with "
            f'@twinrank.torch.stand_in("{operator.qualified_name}")'
        )
