"""Sees every operator of a rank that uses NCCL or a GPU, to make it as unforgiving as on a GPU."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ._hazards import Hazards
from ._private import DispatchMode, Operator, describe

#: Runs an operator, given its description, its arguments, and the dense CPU tensors among those.
Runner = Callable[[Operator, Any, Any, list[Any]], Any]

_UNINITIALISED = frozenset(
    ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
)


def tensors_in(value: Any) -> Iterator[Any]:
    """Only the dense CPU tensors."""
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and value.is_cpu:
            yield value
    elif isinstance(value, list | tuple):
        for item in value:
            if isinstance(item, torch.Tensor | list | tuple):
                yield from tensors_in(item)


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

    def observe(self, operation: Any, args: Any, kwargs: Any) -> Any:
        operator = describe(operation)
        if operator.is_view:
            return operation(*args, **kwargs)
        self.operators_seen += 1
        inputs = list(tensors_in([*args, *kwargs.values()] if kwargs else args))
        if self._hazards.is_any_in_flight and operator.touches_values:
            for tensor in tensors_in(operator.written(args, kwargs)):
                self._hazards.check_kernel(operator.name, tensor, is_written=True)
            for tensor in inputs:
                self._hazards.check_kernel(operator.name, tensor, is_written=False)
        result = self.run(operator, args, kwargs, inputs)
        if operator.name in _UNINITIALISED:
            for tensor in tensors_in(result):
                _poison(tensor)
        return result
