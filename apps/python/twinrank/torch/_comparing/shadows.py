"""Repeats every operator and collective in float64, to measure what rounding does to a run.

Each storage of a narrower type has a float64 *shadow*. The script sees only its own tensors, so its
types, random numbers, branches and indices are those of an ordinary run.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._buffers import Buffer
from .._private import DispatchMode, Operator, map_leaves, tensors_in, unobserved
from .._simulator.messages import Payload
from .._watcher import Runner, run_plainly
from .ties import Ties, relu_mask

#: The types that have shadows, each with the integer type in which its bits are compared.
_BITS = {torch.float32: torch.int32, torch.bfloat16: torch.int16, torch.float16: torch.int16}
#: In place of the result of an operator that cannot run in float64.
_FAILED = object()


class _Shadow(NamedTuple):
    """Flat, as the storage is."""

    values: Any
    #: What the storage held when `values` were last set. Some writes, such as NumPy's, go through
    #: no operator, and are found by comparing the storage with this.
    seen: Any


def _shadow_of(tensor: Any) -> _Shadow:
    storage = tensor.untyped_storage()
    count = storage.nbytes() // tensor.itemsize
    shadow: _Shadow | None = getattr(storage, "shadow", None)
    if shadow is None or shadow.seen.dtype != tensor.dtype or shadow.seen.numel() != count:
        with torch.inference_mode(False):
            zeros = torch.zeros(count, dtype=tensor.dtype, device="cpu")
            shadow = storage.shadow = _Shadow(zeros.double(), zeros)
    return shadow


def _views(tensor: Any) -> tuple[Any, Any, Any]:
    """The tensor, its shadow and what was last seen, without axes that were only expanded."""
    strides, offset = tensor.stride(), tensor.storage_offset()
    sizes = [n if step else min(n, 1) for n, step in zip(tensor.shape, strides, strict=True)]
    own, values, seen = (
        each.as_strided(sizes, strides, offset) for each in (tensor.detach(), *_shadow_of(tensor))
    )
    return own, values, seen


def _is_narrow(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in _BITS and bool(tensors_in(value))


def in_float64(tensor: Any) -> Any:
    """A view of the tensor's shadow. A tensor of another type is its own."""
    if not _is_narrow(tensor):
        return tensor
    own, values, seen = _views(tensor)
    is_stale = own.view(_BITS[own.dtype]) != seen.view(_BITS[own.dtype])
    if is_stale.any():
        values.copy_(torch.where(is_stale, own, values))
        seen.copy_(own)
    return values.expand(tensor.shape)


def set_shadow(tensor: Any, exact: Any) -> None:
    if _is_narrow(tensor) and exact is not None and exact.shape == tensor.shape:
        own, values, seen = _views(tensor)
        values.copy_(exact[tuple(slice(n) for n in own.shape)])
        seen.copy_(own)


def _draws_numbers(operator: Operator, args: Any, kwargs: Any) -> bool:
    return operator.is_random and operator.by_name(args, kwargs).get("dropout_p") != 0


class Shadows:
    """Runs each of a rank's operators twice: on the shadows, and on the tensors themselves."""

    def __init__(self, flips_ties: bool = False) -> None:
        self.ties = Ties(flips_ties)
        #: The operators that failed in float64. The rounding before them is then not measured.
        self.unshadowed: set[str] = set()
        self.random_draws = 0

    def run(
        self, compute: Runner, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]
    ) -> Any:
        is_random = _draws_numbers(operator, args, kwargs)
        self.random_draws += is_random
        if not operator.writes_results or not any(map(_is_narrow, inputs)):
            return compute(operator, args, kwargs, inputs)
        if is_random:
            result = compute(operator, args, kwargs, inputs)
            if operator.name == "native_dropout" and args[1] < 1:
                set_shadow(result[0], in_float64(args[0]) * result[1] / (1 - args[1]))
            return result
        written = tensors_in(operator.written(args, kwargs))
        near_ties = self.ties.find(operator, args, kwargs, in_float64)
        exact = self._run_in_float64(compute, operator, args, kwargs, written)
        result = compute(operator, args, kwargs, inputs)
        if near_ties is not None:
            near_ties.flip(result)
        if exact is not _FAILED:
            for tensor in filter(_is_narrow, written):
                own, _, seen = _views(tensor)
                seen.copy_(own)
            for tensor, shadow in zip(tensors_in(result), tensors_in(exact), strict=False):
                if not any(tensor is each for each in written):
                    set_shadow(tensor, shadow)
        return result

    def _run_in_float64(
        self, compute: Runner, operator: Operator, args: Any, kwargs: Any, written: list[Any]
    ) -> Any:
        def widened(keeps_scalars: bool, value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return torch.float64 if value in _BITS else value
            if _is_narrow(value) and not (keeps_scalars and value.numel() == 1):
                return in_float64(value)
            return value.clone() if any(value is each for each in written) else value

        if operator.name == "threshold_backward":
            args = (args[0], relu_mask(args[1]), *args[2:])
        # Fused optimizers and GradScaler insist on float32 for their scalars.
        for keeps_scalars in (False, True):
            wide, wide_kwargs = map_leaves(
                functools.partial(widened, keeps_scalars), [args, kwargs]
            )
            inputs = tensors_in([*wide, *wide_kwargs.values()])
            try:
                return compute(operator, wide, wide_kwargs, inputs)
            except (RuntimeError, TypeError, ValueError):
                continue
        self.unshadowed.add(operator.name)
        return _FAILED


class ShadowMode(DispatchMode):
    """For code that runs on no simulated rank."""

    def __init__(self, shadows: Shadows) -> None:
        super().__init__()
        self._shadows = shadows

    def observe(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        if operator.is_view:
            return operator.function(*args, **kwargs)
        inputs = tensors_in([*args, *kwargs.values()])
        return self._shadows.run(run_plainly, operator, args, kwargs, inputs)


class ShadowBuffer(Buffer):
    """The shadow of a collective's buffer. It must be written after that buffer."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        with unobserved():
            super().__init__([in_float64(x).clone().contiguous() for x in buffer.tensors])

    def write(self, result: Any) -> None:
        super().write(result)
        with unobserved():
            for tensor, exact in zip(self._buffer.tensors, self.tensors, strict=True):
                set_shadow(tensor, exact)

    def read_like(self, payload: Payload) -> Payload:
        return self.read()._replace(shape=payload.shape)


def has_shadow(buffer: Buffer) -> bool:
    return buffer.dtype in _BITS


def scale_shadows(sources: Sequence[Any], scaled: Sequence[Any], factor: Any) -> None:
    with unobserved():
        for source, result in zip(sources, scaled, strict=True):
            set_shadow(result, in_float64(source) * factor)
