"""Says where a script acts on a value that was not computed, and keeps such values out of files."""

import concurrent.futures
import functools
import io
import math
import pickle
from types import FunctionType
from typing import Any

import torch

from .._fusion import pricing
from .._gpu.placement import wrap_handler
from .._patching import Original, Patches
from .._private import dense_storage, local_part, unobserved
from .._sites import find_site
from .memory import State, note_write, state_of


def _warn(text: str) -> None:
    if pricing.recorder is not None:
        site = find_site("")
        origin = f" (from {site.caller})" if site.caller else ""
        pricing.recorder.note("warning", f"{site.place}{origin} {text}")


def _branch(outcome: bool) -> bool:
    _warn(f"branches on a value that was not computed, and took the condition to be {outcome}")
    return outcome


def _is_computed(tensor: Any) -> bool:
    return state_of(dense_storage(tensor)) is State.COMPUTED


class _StandIn(float):
    """What `item` gives. Printing it is harmless, and comparing it is a branch."""

    __hash__ = float.__hash__

    def __bool__(self) -> bool:
        return _branch(float(self) != 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)


def _compare(name: str, self: _StandIn, other: Any) -> Any:
    outcome = getattr(float, name)(self, other)
    # `x != x` and `x == inf` only ask whether x is finite.
    tests_finiteness = other is self or (type(other) is float and math.isinf(other))
    if outcome is NotImplemented or (tests_finiteness and math.isfinite(self)):
        return outcome
    return _branch(outcome)


def _combine(name: str, self: _StandIn, *other: Any) -> Any:
    result = getattr(float, name)(self, *other)
    return _StandIn(result) if type(result) is float else result


for _names, _method in (
    ("lt le gt ge eq ne", _compare),
    ("add radd sub rsub mul rmul truediv rtruediv pow neg abs", _combine),
):
    for _name in map("__{}__".format, _names.split()):
        setattr(_StandIn, _name, lambda *args, f=_method, name=_name: f(name, *args))


def _to_bool(original: Original, tensor: Any) -> Any:
    outcome = original(tensor)
    return outcome if _is_computed(tensor) else _branch(outcome)


def _test_finiteness(if_finite: bool, original: Original, *args: Any, **kwargs: Any) -> Any:
    """A stand-in is taken to be finite, so the answer of `isnan` or the like counts as computed."""
    result = original(*args, **kwargs)
    if state_of(dense_storage(result)) is State.STAND_IN:
        with unobserved():
            note_write(local_part(result).fill_(if_finite), is_computed=True)
    return result


def _to_python(original: Original, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    value = original(tensor, *args, **kwargs)
    if _is_computed(tensor):
        return value
    if type(value) is float:
        return _StandIn(value)
    if type(value) is bool:
        return _branch(value)
    # Floats are mostly logged, and integers may be sizes.
    if not tensor.is_floating_point():
        _warn("reads integers that were not computed, and got made-up ones")
    return value


class _StandInFinder(pickle.Pickler):
    """Visits the tensors that `torch.save` would, whatever objects they are inside."""

    has_found = False

    def persistent_id(self, value: Any) -> str | None:
        """Pickling goes no further into a value that gets an id."""
        if isinstance(value, torch.Tensor):
            self.has_found |= not _is_computed(value)
            return "tensor"
        # The script may save with dill, which takes functions that pickle refuses.
        return "code" if isinstance(value, type | FunctionType) else None


def _has_stand_ins(value: Any) -> bool:
    finder = _StandInFinder(io.BytesIO())
    try:
        finder.dump(value)
    except Exception:
        # Saving would truncate the file, and then fail or write what has not been checked.
        return True
    return finder.has_found


def _skip_checkpoint(*_args: Any, **_kwargs: Any) -> None:
    _warn("saves a checkpoint, which was not written, since its values were not computed")


def _save(original: Original, obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
    """Pickling a tensor for an object collective saves it into memory."""
    if isinstance(f, io.BytesIO) or not _has_stand_ins(obj):
        return original(obj, f, *args, **kwargs)
    return _skip_checkpoint()


def _save_safetensors(original: Original, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    return _skip_checkpoint() if _has_stand_ins(tensors) else original(tensors, *args, **kwargs)


def _skip_async_checkpoint(*_args: Any, **_kwargs: Any) -> Any:
    future: concurrent.futures.Future[None] = concurrent.futures.Future()
    _skip_checkpoint()
    future.set_result(None)
    return future


def _keep_checkpoints(patches: Patches, package: Any) -> None:
    for owner in (package, package.state_dict_saver):
        patches.set(owner, "save", _skip_checkpoint)
        patches.set(owner, "save_state_dict", _skip_checkpoint)
        patches.set(owner, "async_save", _skip_async_checkpoint)


def install(patches: Patches) -> None:
    tensor = torch.Tensor
    wrap_handler(patches, tensor.__bool__, _to_bool)
    for method in (tensor.item, tensor.tolist, tensor.numpy, tensor.__int__, tensor.__index__):
        wrap_handler(patches, method, _to_python)
    for name, if_finite in (("isnan", False), ("isinf", False), ("isfinite", True)):
        for owner in (torch, tensor):
            wrap_handler(
                patches, getattr(owner, name), functools.partial(_test_finiteness, if_finite)
            )
    # Made-up weights must not replace a real checkpoint.
    patches.wrap(torch, "save", _save)
    patches.after_import(
        "torch.distributed.checkpoint", functools.partial(_keep_checkpoints, patches)
    )
    patches.after_import(
        "safetensors.torch", lambda module: patches.wrap(module, "save_file", _save_safetensors)
    )
