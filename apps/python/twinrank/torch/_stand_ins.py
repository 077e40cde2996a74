"""PyTorch functions that stand in for kernels which cannot run on a CPU. It needs no torch."""

from collections.abc import Callable
from typing import Any, TypeVar

from .._native import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

#: By the name of the Triton kernel or the custom operator.
registered: dict[str, Callable[..., Any]] = {}


def stand_in(name: str) -> Callable[[Function], Function]:
    """A decorator. On a pretended GPU, the function runs in place of the kernel of that name.

    `name` is a Triton kernel's, or a custom operator's in the form "library::operator". The
    function gets the kernel's arguments. For a Triton kernel it is called once, and not once for
    each program of the grid, and it writes its results into those arguments.
    """
    if not isinstance(name, str):
        raise InputError(f'stand_in was given {name!r:.60}; write @stand_in("the_kernel")')

    def register(function: Function) -> Function:
        registered[name] = function
        return function

    return register
