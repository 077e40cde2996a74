"""Finds an operator's results without running it, from its meta kernel, once for each signature."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .._gpu.operators import compute_shapes
from .._private import Operator, map_leaves, tensors_in
from .memory import MOST_STAND_INS, is_hollow, most_computed

_META = torch.device("meta")
_Tensor, _SEQUENCES = torch.Tensor, (list, tuple)
#: Only these operators' float arguments change a shape. Other floats are left out of a signature,
#: since a learning rate, for example, would make a new one in each step.
_SIZED_BY_FLOATS = ("arange", "range", "upsample", "_upsample")


@dataclass(frozen=True, slots=True)
class NewTensor:
    """A tensor that the operator makes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    size_bytes: int


@dataclass(frozen=True, slots=True)
class InputTensor:
    """One of the call's own tensors, which it returns, as an in-place operator does."""

    position: int


class MetaResult(NamedTuple):
    """What a call gives on meta tensors."""

    #: The operator's result, with a NewTensor or an InputTensor for each tensor.
    result: Any
    #: The `out` arguments that it gives another shape, by their positions among the tensors.
    resized: dict[int, NewTensor]
    #: Whether all that it makes or writes is small enough to be computed from computed inputs.
    is_small: bool
    #: Whether it is even small enough to be computed from stand-ins.
    is_tiny: bool


def _signature(values: Any, keeps_floats: bool) -> tuple[Any, ...]:
    parts: list[Any] = []
    for value in values:
        if isinstance(value, _Tensor):
            parts.append((value.shape, value.stride(), value.dtype))
        elif isinstance(value, _SEQUENCES):
            parts.append(_signature(value, keeps_floats))
        elif type(value) is float and not keeps_floats:
            parts.append(float)
        else:
            # 1, 1.0 and True are equal, but give results of different types.
            parts.append((type(value), value))
    return tuple(parts)


def _described(tensor: Any) -> NewTensor:
    return NewTensor(
        tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.untyped_storage().nbytes()
    )


def _count_true(mask: Any) -> int:
    """All of a hollow mask is taken to be true, which needs the most memory."""
    return int(mask.numel() if is_hollow(mask) else mask.count_nonzero())


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def masks_of(operator: Operator, args: Any) -> list[Any]:
    """The tensors whose values decide the size of the result."""
    if operator.name == "index":
        return list(filter(_is_mask, args[1]))
    return list({"nonzero": args[:1], "masked_select": args[1:2]}.get(operator.name, []))


def _masked_result(operator: Operator, args: Any, metas: Any) -> Any:
    def indices(*shape: int) -> Any:
        return torch.empty(shape, dtype=torch.int64, device=_META)

    if operator.name == "nonzero":
        return indices(_count_true(args[0]), args[0].dim())
    if operator.name == "masked_select":
        copies = torch.broadcast_shapes(args[0].shape, args[1].shape).numel() // args[1].numel()
        return metas[0].new_empty(_count_true(args[1]) * copies)
    expanded = [
        [indices(_count_true(index))] * index.dim() if _is_mask(index) else [meta]
        for index, meta in zip(args[1], metas[1], strict=True)
    ]
    return operator.function(metas[0], [index for each in expanded for index in each])


def _run_on_meta(operator: Operator, args: Any, kwargs: Any) -> MetaResult:
    metas: list[Any] = []

    def on_meta(value: Any) -> Any:
        if isinstance(value, torch.Generator):
            return None
        if not isinstance(value, _Tensor):
            return value
        metas.append(
            torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=_META)
        )
        return metas[-1]

    meta_args, meta_kwargs = map_leaves(on_meta, (args, kwargs))
    if operator.takes_device:
        meta_kwargs["device"] = _META
    shapes_before = [each.shape for each in metas]
    if masks_of(operator, args):
        result = _masked_result(operator, args, meta_args)
    else:
        result = compute_shapes(operator, meta_args, meta_kwargs)
    positions = {id(each): position for position, each in enumerate(metas)}
    produced: list[Any] = []

    def describe(value: Any) -> Any:
        if not isinstance(value, _Tensor):
            return value
        produced.append(value)
        return InputTensor(positions[id(value)]) if id(value) in positions else _described(value)

    return MetaResult(
        map_leaves(describe, result),
        {at: _described(each) for at, each in enumerate(metas) if each.shape != shapes_before[at]},
        *_are_small(produced),
    )


def _are_small(tensors: list[Any]) -> tuple[bool, bool]:
    """A MetaResult's `is_small` and `is_tiny`."""
    return (
        all(each.numel() <= most_computed(each.dtype) for each in tensors),
        all(each.numel() <= MOST_STAND_INS for each in tensors),
    )


class MetaResults:
    """Remembers the result for each operator and signature, since meta kernels are slow."""

    def __init__(self) -> None:
        self._known: dict[Any, MetaResult | Exception] = {}

    def find(self, operator: Operator, args: Any, kwargs: Any) -> MetaResult | Exception:
        """An exception is the meta kernel's. All of the call's tensors must be dense."""
        if not operator.has_results:
            return MetaResult(None, {}, *_are_small(tensors_in(operator.written(args, kwargs))))
        keeps_floats = operator.name.startswith(_SIZED_BY_FLOATS)
        key = operator, _signature((*args, *kwargs.values()), keeps_floats), *kwargs
        if (found := self._known.get(key)) is None or masks_of(operator, args):
            try:
                found = _run_on_meta(operator, args, kwargs)
            except Exception as error:
                # Its frames would keep the call's tensors alive.
                found = error.with_traceback(None)
            self._known[key] = found
        return found
