"""Assertions for pytest. A failure's message is the whole report."""

from collections.abc import Callable, Mapping
from typing import Any

from ._fixture import FilePath
from ._functions import Reference, validate_function
from ._tensors import Tensor

__all__ = ["assert_function_matches", "assert_worlds_match"]


def assert_function_matches(
    reference: Reference, inputs: Mapping[str, Any], outputs: Mapping[str, Tensor]
) -> None:
    """Fails unless `twinrank.validate_function` accepts the outputs."""
    __tracebackhide__ = True
    if not (validation := validate_function(reference, inputs, outputs)):
        raise AssertionError(repr(validation))


def assert_worlds_match(
    fn: Callable[..., Any], world: int, compare_with: int | FilePath = 1, **options: Any
) -> None:
    """Fails unless `twinrank.torch.compare`, which takes the same arguments, accepts the run."""
    __tracebackhide__ = True
    from .torch import compare

    if not (validation := compare(fn, world, compare_with, **options)):
        raise AssertionError(repr(validation))
