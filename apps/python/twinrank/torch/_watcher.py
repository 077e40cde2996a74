"""Sees every operator of a rank, to trace it, and to make it as unforgiving as on a GPU."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

from ._hazards import Hazards
from ._private import DispatchMode, Operator, tensors_in
from ._tracing.recorder import Recorder

#: Runs an operator, given its description, its arguments, and the dense CPU tensors among those.
Runner = Callable[[Operator, Any, Any, list[Any]], Any]


def run_plainly(operator: Operator, args: Any, kwargs: Any, _inputs: list[Any]) -> Any:
    return operator.function(*args, **kwargs)


def _poison(tensor: Any) -> None:
    """A float of any width whose bits are all set is NaN."""
    storage = tensor.untyped_storage()
    ctypes.memset(storage.data_ptr(), 1 if tensor.dtype == torch.bool else 0xFF, storage.nbytes())


class Watcher(DispatchMode):
    def __init__(self, hazards: Hazards, recorder: Recorder | None) -> None:
        super().__init__()
        self._hazards, self._recorder = hazards, recorder
        self.operators_seen = 0
        self.poisons_new_memory = False
        self.run: Runner = run_plainly
        #: Gives a runner for an operator that consists of others, which are then seen in its place.
        self.find_body: Callable[[Operator], Runner | None] = lambda _: None

    def observe(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        if operator.is_view:
            return operator.function(*args, **kwargs)
        self.operators_seen += 1
        inputs = tensors_in([*args, *kwargs.values()] if kwargs else args)
        if (body := self.find_body(operator)) is not None:
            if self._recorder is not None:
                self._recorder.before_body(operator, inputs)
            with self:
                return body(operator, args, kwargs, inputs)
        if self._hazards.is_any_in_flight and operator.touches_values:
            for tensor in tensors_in(operator.written(args, kwargs)):
                self._hazards.check_kernel(operator.name, tensor, is_written=True)
            for tensor in inputs:
                self._hazards.check_kernel(operator.name, tensor, is_written=False)
        result = self.run(operator, args, kwargs, inputs)
        if operator.is_uninitialised and self.poisons_new_memory:
            for tensor in tensors_in(result):
                _poison(tensor)
        elif self._hazards.has_side_streams and operator.writes_results:
            self._hazards.note_writes(
                operator.name, tensors_in([result, operator.written(args, kwargs)])
            )
        if self._recorder is not None:
            self._recorder.record(operator, args, kwargs, inputs, result)
        return result

    def observe_fake(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        if self._recorder is not None:
            self._recorder.note_valueless(operator, "fake")
        return operator.function(*args, **kwargs)
