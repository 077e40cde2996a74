"""Computes an operator if its tensors are small, and otherwise only makes its results."""

import ctypes
from typing import Any

import torch

from ..._native import InputError
from .._private import Operator, tensors_in
from .._rank import Rank
from .._sites import find_site
from .._watcher import Runner
from . import memory
from .memory import State, state_of
from .routing import Routing
from .shapes import Given, New, Plan, Plans, map_leaves, masks_of

_OPERATORS_PER_TURN = 2000
#: These give Python's own values, and no tensor.
_READS = ("_local_scalar_dense", "equal", "allclose")


def _stand_in_for(name: str, dtype: Any) -> Any:
    """So that a loss or a count is finite and can divide, an index is valid, and checks pass."""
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
        self._plans = Plans()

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
        state = max(states[unread:], default=State.COMPUTED)
        if operator.name in _READS:
            return self._read(operator, args, kwargs, inputs, state)
        plan = self._plans.find(operator, args, kwargs)
        writes_hollow = operator.touches_values and State.HOLLOW in states[:unread]
        is_routed = state is State.STAND_IN and self._routing.applies(operator, args, kwargs)
        is_small = isinstance(plan, Exception) or (plan.is_tiny if state else plan.is_small)
        if is_small and not (state is State.HOLLOW or writes_hollow or is_routed):
            return self._compute_small(operator, args, kwargs, inputs, state)
        if isinstance(plan, Exception):
            raise self._explained(operator, plan)
        return self._skip(operator, args, kwargs, inputs, plan)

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

    def _skip(self, operator: Operator, args: Any, kwargs: Any, inputs: Any, plan: Plan) -> Any:
        self._check_masks(operator, args)
        for position, new in plan.resized.items():
            tensor = inputs[position]
            self._grow(tensor, new.size_bytes // tensor.itemsize, is_forced=True)
            tensor.as_strided_(new.shape, new.strides)
        for tensor in tensors_in(operator.written(args, kwargs)):
            memory.note_write(tensor, is_computed=False)

        def make(leaf: Any) -> Any:
            if isinstance(leaf, New):
                return self._make(operator, leaf)
            return inputs[leaf.position] if isinstance(leaf, Given) else leaf

        result = map_leaves(make, plan.result)
        if self._routing.applies(operator, args, kwargs):
            result, assumption = self._routing.supply(result, args[0].shape[-1])
            self._recorder.note("assumption", f"{find_site(operator.name)} {assumption}")
        return result

    def _make(self, operator: Operator, new: New) -> Any:
        if new.size_bytes > memory.MOST_STAND_INS * new.dtype.itemsize:
            return memory.hollow_tensor(*new)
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
