"""Turns requests for the GPU into requests for the CPU, and says where each tensor is."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch
import torch.utils._device
from torch.overrides import TorchFunctionMode

from .._patching import Patches, is_inside_torch
from .._private import dense_storage
from . import attention, autocast
from .device import block_of, current, making_on_gpu, names_gpu, put_on_gpu

#: Gets the function, the caller's frame, and the function's arguments.
Handler = Callable[..., Any]

_CPU = torch.device("cpu")
#: What `with torch.device("cuda")` makes the default. A tensor that is made on it drops the index.
DEFAULT_GPU = torch.device("cpu", 0)
_FACTORIES = frozenset(torch.utils._device._device_constructors())
_Tensor = torch.Tensor


def is_on_gpu(tensor: Any) -> bool:
    if not current().is_initialised or (storage := dense_storage(tensor)) is None:
        return False
    return block_of(storage) is not None


def are_on_gpu(tensors: Sequence[Any]) -> bool:
    return any(map(is_on_gpu, tensors)) if tensors else current().is_initialised


def _placed(wants_gpu: bool, func: Any, *args: Any, **kwargs: Any) -> Any:
    if wants_gpu:
        current().initialise()
    with making_on_gpu(wants_gpu):
        result = func(*args, **kwargs)
    # No operator makes a tensor from Python's data, and a second thread's operators are not seen.
    if wants_gpu and isinstance(result, _Tensor) and (storage := dense_storage(result)) is not None:
        put_on_gpu(storage)
    return result


def _means_own_device(caller: FrameType) -> bool:
    """Whether "cpu" may be what torch has read from a tensor or a mesh on the GPU."""
    name = caller.f_globals.get("__name__") or ""
    if caller.f_code.co_name == "_iterate_state_dict":  # A state dict's `cpu_offload`.
        return False
    return is_inside_torch(caller) and not name.startswith(("torch.nn.modules", "torch.utils.data"))


def _with_device(func: Any, caller: FrameType, *args: Any, **kwargs: Any) -> Any:
    """Any call that makes a tensor, or has a `device` or `pin_memory` keyword."""
    if kwargs.get("pin_memory"):
        return _pinned(_with_device(func, caller, *args, **kwargs | {"pin_memory": False}))
    device = kwargs.get("device")
    if device is None and func in _FACTORIES:
        is_copy = bool(args) and isinstance(args[0], _Tensor) and is_on_gpu(args[0])
        wants_gpu = is_copy or torch.utils._device.CURRENT_DEVICE == DEFAULT_GPU
    elif names_gpu(device) or device == DEFAULT_GPU:
        current().index_of(device)
        kwargs["device"], wants_gpu = _CPU, True
    elif device is None or torch.device(device).type != "cpu":
        return func(*args, **kwargs)
    else:
        wants_gpu = current().is_initialised and _means_own_device(caller)
    if func in (torch.as_tensor, torch.asarray) and args:
        if isinstance(args[0], _Tensor):
            args = (_moved(args[0], wants_gpu), *args[1:])
        elif wants_gpu:
            return _moved(func(*args, **kwargs), wants_gpu)
    return _placed(wants_gpu, func, *args, **kwargs)


def _beside(func: Any, caller: FrameType, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """These make a tensor on another's device, and give no operator the other."""
    if kwargs.get("device") is not None:
        return _with_device(func, caller, tensor, *args, **kwargs)
    return _placed(is_on_gpu(tensor), func, tensor, *args, **kwargs)


def _moved(tensor: Any, wants_gpu: bool, dtype: Any = None, **options: Any) -> Any:
    was_on_gpu = is_on_gpu(tensor)
    options["copy"] = options.get("copy", False) or was_on_gpu != wants_gpu
    moved = _placed(wants_gpu, _Tensor.to, tensor, _CPU, dtype, **options)
    if was_on_gpu != wants_gpu and not options.get("non_blocking"):
        current().streams.synchronize()
    return moved


def _to(func: Any, caller: FrameType, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    target = args[0] if args else kwargs.get("device", kwargs.get("other"))
    if target is None or isinstance(target, torch.dtype | type):
        return func(tensor, *args, **kwargs)
    if isinstance(target, _Tensor):
        if is_on_gpu(target) and not is_on_gpu(tensor):
            return _moved(tensor, True, target.dtype)
        return func(tensor, *args, **kwargs)
    wants_gpu = names_gpu(target)
    if wants_gpu:
        current().index_of(target)
    elif torch.device(target).type != "cpu" or _means_own_device(caller):
        return func(tensor, *args, **kwargs)
    given = dict(zip(("dtype", "non_blocking", "copy"), args[1:], strict=False)) | kwargs
    given.pop("device", None)
    return _moved(tensor, wants_gpu, **given)


def _cuda(
    _func: Any, _caller: FrameType, tensor: Any, device: Any = None, *args: Any, **kw: Any
) -> Any:
    current().index_of(device)
    return _moved(tensor, True, **dict(zip(("non_blocking",), args, strict=False)), **kw)


def _type(
    func: Any, caller: FrameType, tensor: Any, dtype: Any = None, *args: Any, **kw: Any
) -> Any:
    if isinstance(dtype, str) and ".cuda." in dtype:
        return _moved(func(tensor, dtype.replace(".cuda.", ".")), True)
    if hasattr(dtype, "on_host"):
        return _moved(func(tensor, dtype.on_host), True)
    if dtype is not None:
        return func(tensor, dtype, *args, **kw)
    name = func(tensor)
    is_seen = not is_inside_torch(caller) and is_on_gpu(tensor)
    return name.replace("torch.", "torch.cuda.") if is_seen else name


def _pinned(tensor: Any) -> Any:
    if (storage := dense_storage(tensor)) is not None:
        storage.is_page_locked = True
    return tensor


def _is_pinned(_func: Any, _caller: FrameType, tensor: Any, *_: Any, **_kw: Any) -> bool:
    return getattr(dense_storage(tensor), "is_page_locked", False)


def _pin_memory(func: Any, caller: FrameType, tensor: Any, *_: Any, **_kw: Any) -> Any:
    return tensor if _is_pinned(func, caller, tensor) else _pinned(tensor.clone())


def _on_gpu_answers(answer: Callable[[], Any]) -> Handler:
    def handle(func: Any, caller: FrameType, tensor: Any) -> Any:
        return func(tensor) if is_inside_torch(caller) or not is_on_gpu(tensor) else answer()

    return handle


def _read_by_host(func: Any, _caller: FrameType, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """These read memory without an operator, which is where hazards are otherwise looked for."""
    rank = current().rank
    is_plain = type(tensor) is _Tensor and dense_storage(tensor) is not None
    if is_plain and rank is not None and rank.hazards.is_any_in_flight:
        rank.hazards.check_kernel(func.__name__, tensor, is_written=False)
    if is_plain and is_on_gpu(tensor):
        current().streams.synchronize()
    return func(tensor, *args, **kwargs)


def _parse_to(func: Any, _caller: FrameType, *args: Any, **kwargs: Any) -> Any:
    """Module.to parses its arguments with this, and then moves each tensor."""
    if args and type(args[0]) is int:
        args = (f"cuda:{args[0]}", *args[1:])
    elif args and isinstance(args[0], _Tensor) and is_on_gpu(args[0]):
        args = ("cuda", args[0].dtype, *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs["device"] = f"cuda:{kwargs['device']}"
    return func(*args, **kwargs)


def _device(func: Any, _caller: FrameType, *args: Any, **kwargs: Any) -> Any:
    """A bare index is an accelerator's, and torch knows of none."""
    return func("cuda", *args) if args and type(args[0]) is int else func(*args, **kwargs)


def _attend(func: Any, _caller: FrameType, query: Any, *args: Any, **kwargs: Any) -> Any:
    if is_on_gpu(query):
        return attention.as_on_cuda(func, query, *args, **kwargs)
    return func(query, *args, **kwargs)


def _dropout(func: Any, _caller: FrameType, x: Any, p: float, training: bool, inplace: bool) -> Any:
    """CUDA has one kernel for it, which keeps a mask of bytes."""
    if training and 0 < p < 1 and not inplace and is_on_gpu(x):
        return torch.native_dropout(x, p, True)[0]
    return func(x, p, training, inplace)


def _in_float32(func: Any, _caller: FrameType, *args: Any, **kwargs: Any) -> Any:
    if torch._C.is_autocast_enabled("cpu") and kwargs.get("dtype") is None and "out" not in kwargs:
        args = autocast.widened(args, is_on_gpu)
    return func(*args, **kwargs)


_HANDLERS: dict[Any, Handler | None] = {
    **dict.fromkeys(_FACTORIES, _with_device),
    **dict.fromkeys(autocast.IN_FLOAT32, _in_float32),
    **dict.fromkeys((_Tensor.tolist, _Tensor.numpy, _Tensor.__repr__), _read_by_host),
    **dict.fromkeys((_Tensor.new, _Tensor.new_tensor, _Tensor.__deepcopy__), _beside),
    _Tensor.to: _to,
    _Tensor.cuda: _cuda,
    _Tensor.cpu: lambda _func, _caller, tensor, **options: _moved(tensor, False, **options),
    _Tensor.type: _type,
    _Tensor.type_as: _to,
    _Tensor.pin_memory: _pin_memory,
    _Tensor.is_pinned: _is_pinned,
    _Tensor.record_stream: lambda *_: None,
    _Tensor.device.__get__: _on_gpu_answers(lambda: torch.device("cuda", current().index)),
    _Tensor.is_cuda.__get__: _on_gpu_answers(lambda: True),
    _Tensor.is_cpu.__get__: _on_gpu_answers(lambda: False),
    _Tensor.get_device: _on_gpu_answers(lambda: current().index),
    torch.nn.functional.scaled_dot_product_attention: _attend,
    torch.nn.functional.dropout: _dropout,
    torch.device: _device,
    torch._C._nn._parse_to: _parse_to,
}


def wrap_handler(patches: Patches, func: Any, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets a function that makes the call as usual, and then the arguments."""
    inner = _HANDLERS.get(func)

    def handle(func: Any, caller: FrameType, *args: Any, **kwargs: Any) -> Any:
        usual = func if inner is None else functools.partial(inner, func, caller)
        return wrapper(usual, *args, **kwargs)

    patches.callback(_HANDLERS.update, {func: inner})
    _HANDLERS[func] = handle


class _DeviceMode(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler, kwargs = _HANDLERS.get(func), kwargs or {}
        if handler is None and ("device" in kwargs or "pin_memory" in kwargs):
            handler = _with_device
        if handler is None:
            return func(*args, **kwargs)
        caller = sys._getframe(1)
        # Under `with torch.device(...)`, every call comes through torch's own mode.
        while caller.f_globals is vars(torch.utils._device) and caller.f_back is not None:
            caller = caller.f_back
        return handler(func, caller, *args, **kwargs)


def device_mode() -> contextlib.AbstractContextManager[Any]:
    """Enters the mode, unless this thread is in it. A second one would take calls for torch's."""
    modes = torch.overrides._get_current_function_mode_stack()
    is_entered = any(isinstance(mode, _DeviceMode) for mode in modes)
    return contextlib.nullcontext() if is_entered else _DeviceMode()
