"""Sees every operator of a rank that uses NCCL or a GPU, to make it as unforgiving as on a GPU."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

from ._hazards import Hazards
from ._private import DispatchMode, Operator

#: Runs an operator, given its description, its arguments, and the dense CPU tensors among those.
Runner = Callable[[Operator, Any, Any, list[Any]], Any]

_Tensor, _STRIDED, _SEQUENCES = torch.Tensor, torch.strided, (list, tuple)
_UNINITIALISED = frozenset(
    ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
)


def tensors_in(value: Any) -> list[Any]:
    """Only the dense CPU tensors."""
    found = []
    for item in value if isinstance(value, _SEQUENCES) else (value,):
        if isinstance(item, _Tensor):
            if item.is_cpu and item.layout is _STRIDED:
                found.append(item)
        elif isinstance(item, _SEQUENCES):
            found += tensors_in(item)
    return found


def _poison(tensor: Any) -> None:
    """A float of any width whose bits are all set is NaN."""
    storage = tensor.untyped_storage()
    ctypes.memset(storage.data_ptr(), 1 if tensor.dtype == torch.bool else 0xFF, storage.nbytes())


class Watcher(DispatchMode):
    def __init__(self, hazards: Hazards) -> None:
        super().__init__()
        self._hazards = hazards
        self.operators_seen = 0
        self.run: Runner = lambda operator, args, kwargs, _: operator.function(*args, **kwargs)

    def observe(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        if operator.is_view:
            return operator.function(*args, **kwargs)
        self.operators_seen += 1
        inputs = tensors_in([*args, *kwargs.values()])
        if self._hazards.is_any_in_flight and operator.touches_values:
            for tensor in tensors_in(operator.written(args, kwargs)):
                self._hazards.check_kernel(operator.name, tensor, is_written=True)
            for tensor in inputs:
                self._hazards.check_kernel(operator.name, tensor, is_written=False)
        result = self.run(operator, args, kwargs, inputs)
        if operator.name in _UNINITIALISED:
            for tensor in tensors_in(result):
                _poison(tensor)
        elif self._hazards.has_side_streams and operator.writes_results:
            self._hazards.note_writes(
                operator.name, tensors_in([result, operator.written(args, kwargs)])
            )
        return result
