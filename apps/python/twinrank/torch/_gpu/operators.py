"""Runs an operator as the pretended GPU would, and leaves its results there."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._patching import Patches, unsupported
from .._private import Operator, describe, has_cpu_kernel, is_in_backward
from .._sites import find_site
from .._stand_ins import registered
from .._watcher import tensors_in
from . import attention, products, varlen
from .device import block_of, current, put_on_gpu, request

_BODIES = attention.BODIES | products.BODIES | varlen.BODIES
#: The dispatcher cannot give these another CPU kernel and then get the first one back.
_REPLACING = {describe(each): body for each, body in _BODIES.items() if has_cpu_kernel(each)}
#: These write a tensor that stays where it was.
_COPIES = frozenset(("copy_", "_foreach_copy_", "set_"))


def cannot_run(kernel: str, name: str) -> None:
    unsupported(
        f"{kernel}, which {find_site('').place} launches, since it needs a real GPU",
        f'register a PyTorch function with @twinrank.torch.stand_in("{name}"), in the script or '
        "in a file for --stand-ins",
    )


def _call_cuda_only(operator: Operator, args: Any, kwargs: Any) -> Any:
    # A custom operator that was written for "cuda" in Python may well run as it is.
    definition = torch._library.custom_ops.OPDEFS.get(operator.qualified_name)
    if definition is not None and "cuda" in definition._backend_fns:
        return definition._backend_fns["cuda"](*args, **kwargs)
    return cannot_run(f"the operator {operator.qualified_name}", operator.qualified_name)


def _call(operator: Operator, args: Any, kwargs: Any) -> Any:
    if (stand_in := registered.get(operator.qualified_name)) is not None:
        return stand_in(*args, **kwargs)
    if (body := _REPLACING.get(operator)) is not None:
        return _run_body(operator, body, *args, **kwargs)
    try:
        return operator.function(*args, **kwargs)
    except NotImplementedError as error:
        if f"'{operator.qualified_name}" not in str(error) or "'CPU' backend" not in str(error):
            raise
    return _call_cuda_only(operator, args, kwargs)


def run(operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
    gpu, is_on_gpu = current(), request.wants_gpu
    if not gpu.is_initialised:
        return _call(operator, args, kwargs)
    if is_on_gpu is None:
        blocks = (block_of(tensor.untyped_storage()) for tensor in inputs)
        # Autograd's own C++ makes gradients from nothing, on what it takes to be their device.
        is_on_gpu = any(blocks) if inputs else is_in_backward()
    if not is_on_gpu:
        return _call(operator, args, kwargs)
    if operator.is_random:
        with gpu.drawing():
            result = _call(operator, args, kwargs)
    else:
        result = _call(operator, args, kwargs)
    if operator.name == "_local_scalar_dense":
        gpu.streams.synchronize()
    elif operator.name not in _COPIES:
        for tensor in tensors_in(result):
            put_on_gpu(tensor.untyped_storage())
    return result


def _run_body(operator: Operator, body: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with torch.autocast("cpu", enabled=False):
        return body(operator.by_name(args, kwargs))


def install(patches: Patches) -> None:
    """As CPU kernels, the bodies also serve the calls that custom operators make."""
    library = torch.library.Library("aten", "IMPL")
    patches.callback(library._destroy)
    for operator, body in _BODIES.items():
        if describe(operator) not in _REPLACING:
            library.impl(operator, functools.partial(_run_body, describe(operator), body), "CPU")
