"""Runs an operator as the pretended GPU would, and leaves its results there."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._patching import Patches, unsupported
from .._private import (
    Operator,
    describe,
    has_cpu_kernel,
    is_in_backward,
    kernel_for_cpu,
    tensors_in,
)
from .._sites import find_site
from .._stand_ins import registered
from .._watcher import Runner
from . import attention, norms, products, varlen
from .device import block_of, current, making_on_gpu, put_on_gpu, request

_BODIES = attention.BODIES | norms.BODIES | products.BODIES | varlen.BODIES
#: The dispatcher cannot give these another CPU kernel and then get the first one back.
_REPLACING = {describe(each): body for each, body in _BODIES.items() if has_cpu_kernel(each)}
_SHAPING = attention.BODIES | norms.BODIES | varlen.SHAPES
#: These write a tensor that stays where it was.
_COPIES = frozenset(("copy_", "_foreach_copy_", "set_"))


def cannot_run(kernel: str, name: str) -> None:
    unsupported(
        f"{kernel}, which {find_site('').place} launches, since it needs a real GPU",
        f'register a PyTorch function with @twinrank.torch.stand_in("{name}"), in the script or '
        "in a file for --stand-ins",
    )


@functools.cache
def _own_body(operator: Operator) -> Callable[..., Any] | None:
    # A custom operator that was written for "cuda" in Python may well run as it is.
    if (definition := torch._library.custom_ops.OPDEFS.get(operator.qualified_name)) is not None:
        bodies = definition._backend_fns
        return next((bodies[device] for device in ("cpu", None, "cuda") if device in bodies), None)
    # A functional collective allocates its result, and may copy its input there. FSDP's operators
    # copy only the rank's own part of the buffers that they are given.
    is_functional = operator.qualified_name.startswith(("_c10d_functional::", "_dtensor::"))
    is_collective = operator.name.startswith(("all_", "reduce_", "broadcast", "shard_"))
    if (is_functional and is_collective) or operator.qualified_name.startswith("fsdp::"):
        return kernel_for_cpu(operator.function)
    return None


def _run_inner_operators(operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
    body = registered.get(operator.qualified_name) or _own_body(operator)
    assert body is not None
    is_on_gpu = any(block_of(tensor.untyped_storage()) for tensor in inputs)
    with making_on_gpu(is_on_gpu or request.wants_gpu):
        return body(*args, **kwargs)


def find_body(operator: Operator) -> Runner | None:
    has_body = operator.qualified_name in registered or _own_body(operator) is not None
    return _run_inner_operators if has_body else None


def compute(operator: Operator, args: Any, kwargs: Any, _inputs: list[Any]) -> Any:
    if (body := _REPLACING.get(operator)) is not None:
        return _run_body(operator, body, *args, **kwargs)
    try:
        return operator.function(*args, **kwargs)
    except NotImplementedError as error:
        if f"'{operator.qualified_name}" not in str(error) or "'CPU' backend" not in str(error):
            raise
    return cannot_run(f"the operator {operator.qualified_name}", operator.qualified_name)


def compute_shapes(operator: Operator, args: Any, kwargs: Any) -> Any:
    """On meta tensors. Torch's own shapes for these operators differ a little from the bodies'."""
    if (body := _SHAPING.get(operator.function)) is not None:
        return _run_body(operator, body, *args, **kwargs)
    return operator.function(*args, **kwargs)


def run(call: Runner, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
    """`call` gives the results, with or without their values."""
    gpu, is_on_gpu = current(), request.wants_gpu
    if is_on_gpu is None and gpu.is_initialised:
        blocks = (block_of(tensor.untyped_storage()) for tensor in inputs)
        # Autograd's own C++ makes gradients from nothing, on what it takes to be their device.
        is_on_gpu = any(blocks) if inputs else is_in_backward()
    if not is_on_gpu:
        return call(operator, args, kwargs, inputs)
    if operator.is_random:
        with gpu.drawing():
            result = call(operator, args, kwargs, inputs)
    else:
        result = call(operator, args, kwargs, inputs)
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
