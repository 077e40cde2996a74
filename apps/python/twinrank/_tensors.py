"""NumPy arrays and torch tensors to the library's arrays and back, keeping every bit."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from . import _native
from ._native import InputError, ResourceError

#: A NumPy array or a torch tensor.
Tensor: TypeAlias = Any
Ranks: TypeAlias = Sequence[Mapping[str, Tensor]]

BFLOAT16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
_DTYPES = ("float32", "bfloat16", "float16", "float64", "int32", "int64")


@contextmanager
def placed(place: object) -> Iterator[None]:
    """Puts `place` before the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def import_torch(purpose: str) -> Any:
    try:
        import torch
    except ImportError as error:
        raise ResourceError(f"{purpose} needs PyTorch ({error}); install its CPU build") from None
    return torch


def is_torch(value: object) -> bool:
    # Whoever holds a tensor has imported torch, which is too slow to import just in case.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _require_dtype(name: str) -> None:
    if name not in _DTYPES:
        raise InputError(f"its type is {name}; convert it to one of {', '.join(_DTYPES)}")


def _torch_to_numpy(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    _require_dtype(str(tensor.dtype).removeprefix("torch."))
    try:
        if tensor.dtype != torch.bfloat16:
            return tensor.numpy(force=True)
        return tensor.detach().cpu().resolve_neg().view(torch.int16).numpy().view(BFLOAT16)
    except (RuntimeError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"it has no dense, local values ({reason}); pass those") from None


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    """In row-major order and this machine's byte order. It may share the tensor's memory."""
    try:
        array = np.asarray(_torch_to_numpy(tensor) if is_torch(tensor) else tensor)
    except ValueError as error:
        if isinstance(error, InputError):
            raise
        raise InputError("its rows differ in length; give an array or a tensor") from None
    _require_dtype(array.dtype.name)
    if not array.dtype.isnative:
        bits = np.dtype(f"u{array.itemsize}")
        array = array.view(bits).byteswap().view(array.dtype.newbyteorder("="))
    return np.asarray(array, order="C")


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def to_native(tensor: Tensor) -> _native.Array:
    array = to_numpy(tensor)
    return _native.Array(array.dtype.name, array.shape, _bytes_of(array))


def from_native(native: _native.Array, as_torch: bool) -> Tensor:
    is_bfloat16 = native.dtype == "bfloat16"
    array = np.empty(native.shape, BFLOAT16 if is_bfloat16 else native.dtype)
    _bytes_of(array)[:] = native.data
    if not as_torch:
        return array
    torch = import_torch("making tensors")
    if is_bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def present(tensors: object, role: str) -> dict[str, Tensor]:
    """One rank's tensors, less those that are None, as an absent bias is."""
    if not isinstance(tensors, Mapping) or not all(isinstance(name, str) for name in tensors):
        raise InputError(
            f"the {role}s are a {type(tensors).__name__}; give a dict from names to tensors"
        )
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def ranks_to_native(ranks: Ranks, role: str) -> list[dict[str, _native.Array]]:
    if not isinstance(ranks, Sequence) or isinstance(ranks, str):
        raise InputError(f"the {role}s are a {type(ranks).__name__}; give a list of dicts, by rank")
    converted: list[dict[str, _native.Array]] = [{} for _ in ranks]
    for rank, tensors in enumerate(ranks):
        with placed(f"rank {rank}"):
            for name, tensor in present(tensors, role).items():
                with placed(f"{role} {name!r}"):
                    converted[rank][name] = to_native(tensor)
    return converted


def ranks_from_native(
    ranks: list[dict[str, _native.Array]], as_torch: bool
) -> list[dict[str, Tensor]]:
    return [{name: from_native(array, as_torch) for name, array in rank.items()} for rank in ranks]
