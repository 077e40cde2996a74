"""Lets a program define Triton kernels, and names or stands in for those that it launches."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .._fusion import fused
from .._patching import Patches, is_inside_torch
from .._stand_ins import registered
from .operators import cannot_run

#: What a launch may be given for Triton itself, and not for the kernel.
_LAUNCH_OPTIONS = frozenset(("grid", "warmup", "num_warps", "num_stages", "num_ctas", "maxnreg"))


def _launch(kernel: Any, *args: Any, **kwargs: Any) -> None:
    while hasattr(kernel, "fn"):  # An autotuner wraps the kernel, which wraps the function.
        kernel = kernel.fn
    name = kernel.__name__
    if name not in registered:
        cannot_run(f"the Triton kernel {name}", name)
    with fused():
        registered[name](*args, **{key: kwargs[key] for key in kwargs.keys() - _LAUNCH_OPTIONS})


class _Kernel:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn
        functools.update_wrapper(self, fn)

    def __getitem__(self, _grid: Any) -> Callable[..., None]:
        return functools.partial(_launch, self)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        _launch(self, *args, **kwargs)


def _jit(fn: Callable[..., Any] | None = None, **_: Any) -> Any:
    return _jit if fn is None else _Kernel(fn)


class _Anything(type):
    def __getattr__(cls, name: str) -> Any:
        return _placeholder(name)


@functools.cache
def _placeholder(name: str) -> type:
    """For a name that a module uses while it defines its kernels, such as tl.constexpr."""
    if name.startswith("__"):
        raise AttributeError(name)
    return _Anything(name, (), {"__init__": lambda *_args, **_kwargs: None})


class _EmptyTriton(ModuleType):
    __version__ = "3.0.0"
    jit = staticmethod(_jit)
    autotune = heuristics = staticmethod(lambda *_args, **_kwargs: lambda kernel: kernel)
    cdiv = staticmethod(lambda a, b: -(-a // b))
    next_power_of_2 = staticmethod(lambda n: 1 << (n - 1).bit_length())

    def __getattr__(self, name: str) -> Any:
        return _placeholder(name)


class _EmptyTritonFinder:
    """Torch's CPU build comes without Triton."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name.partition(".")[0] != "triton":
            return None
        importer = sys._getframe(1)
        while importer.f_back and importer.f_code.co_filename.startswith("<frozen importlib._boot"):
            importer = importer.f_back
        # Code that asks whether there is a Triton has a way to do without.
        is_asking = importer.f_code.co_name == "find_spec" or is_inside_torch(importer)
        if name == "triton" and is_asking:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        # Torch must have decided that there is no Triton before it could find this one.
        importlib.import_module("torch._dynamo")
        return _EmptyTriton(spec.name)

    def exec_module(self, _module: ModuleType) -> None:
        pass


def install(patches: Patches) -> None:
    def replace_launch(module: Any) -> None:
        patches.set(module.KernelInterface, "__getitem__", _Kernel.__getitem__)

    if importlib.util.find_spec("triton") is None:
        patches.add_finder(_EmptyTritonFinder(), is_last=True)
    else:
        patches.after_import("triton.runtime.jit", replace_launch)
