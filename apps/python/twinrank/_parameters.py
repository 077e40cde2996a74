"""Converts Python values to the types that an algorithm's parameters can have."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._dtypes import needs_ml_dtypes
from ._native import InputError
from ._tensors import is_torch

Value: TypeAlias = int | float | str | list[int]


def _is_int64(value: object) -> bool:
    return isinstance(value, int) and -(2**63) <= value < 2**63


def to_value(name: str, value: Any) -> Value:
    """A dtype becomes its name, a bool becomes 0 or 1, and a tensor becomes a number or a list."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    # This recognises a torch.dtype without importing torch.
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return str(value).removeprefix("torch.")
    if is_torch(value):
        value = value.tolist()
    elif isinstance(value, np.ndarray | np.generic):
        value = (value.astype(np.float32) if needs_ml_dtypes(value.dtype.name) else value).tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple):
        items = [int(item) if isinstance(item, np.integer) else item for item in value]
        if all(map(_is_int64, items)):
            return [int(item) for item in items]
    elif _is_int64(value):
        return int(value)
    elif isinstance(value, float | str):
        return value
    raise InputError(
        f"parameter {name!r} is {value!r:.60}; give a number, a string or a list of whole numbers"
    )


def to_values(parameters: Mapping[str, Any]) -> dict[str, Value]:
    """Parameters that are None are dropped, so that they take their defaults."""
    return {name: to_value(name, value) for name, value in parameters.items() if value is not None}


def _typed_list(value: Any) -> Any:
    """A list of floats becomes float32, as in `torch.tensor`, and not NumPy's float64."""
    is_numbers = isinstance(value, list | tuple) and all(isinstance(x, int | float) for x in value)
    has_floats = is_numbers and any(isinstance(x, float) for x in value)
    return np.array(value, np.float32) if has_floats else value


def split_keywords(
    algorithm: str, keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separates inputs that every rank holds whole, such as `cu_seqlens=`, from the parameters."""
    # A fixture may name an algorithm that is not in the catalogue.
    names = _native.find_algorithm(algorithm).inputs if algorithm in _native.algorithms() else []
    inputs = {name: _typed_list(value) for name, value in keywords.items() if name in names}
    return inputs, {name: value for name, value in keywords.items() if name not in names}


def whole_number(name: str, value: object, low: int, high: int = 2**31 - 1) -> int:
    """Checks that the argument `name` is an integer from `low` to `high`, inclusive."""
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise InputError(f"{name} is {value!r}; give a whole number from {low} to {high}")
    return int(value)
