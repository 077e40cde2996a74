"""Converts NumPy arrays and torch tensors to and from the C++ library's arrays, bit for bit."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._dtypes import dtype_name, needs_ml_dtypes, numpy_dtype, raw_bits_name, require_supported
from ._native import InputError, ResourceError

#: A NumPy array or a torch tensor.
Tensor: TypeAlias = Any
#: One dict for each rank, from tensors' names to tensors.
Ranks: TypeAlias = Sequence[Mapping[str, Tensor]]


@contextmanager
def error_context(prefix: object) -> Iterator[None]:
    """Puts `prefix`, such as a path or a rank, before the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from None


def import_torch(purpose: str) -> Any:
    """Imports torch, which is optional. If it is missing, the error says what needed it."""
    try:
        import torch
    except ImportError as error:
        raise ResourceError(f"{purpose} needs PyTorch ({error}); install its CPU build") from None
    return torch


def is_torch(value: object) -> bool:
    # Importing torch takes seconds, and a caller who has a torch tensor has already imported it.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _torch_to_numpy(tensor: Any) -> Any:
    name = dtype_name(tensor)
    require_supported(name)
    try:
        if not needs_ml_dtypes(name):
            return tensor.numpy(force=True)
        raw_bits = getattr(sys.modules["torch"], raw_bits_name(name))
        # torch cannot hand bfloat16 to NumPy, so the values cross as integers of the same width.
        return tensor.detach().cpu().resolve_neg().view(raw_bits).numpy().view(numpy_dtype(name))
    except (RuntimeError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"the tensor has no dense, local values ({reason}); pass a plain tensor with this "
            "rank's values"
        ) from None


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    """A row-major array in this machine's byte order, which may share the tensor's memory."""
    try:
        array = np.asarray(_torch_to_numpy(tensor) if is_torch(tensor) else tensor)
    except ValueError as error:
        # InputError is a ValueError too. NumPy raises a plain one for ragged lists.
        if isinstance(error, InputError):
            raise
        raise InputError("the nested lists differ in length; give an array or a tensor") from None
    require_supported(dtype_name(array))
    if not array.dtype.isnative:
        # Swapping the bytes of integers works for every format, and keeps the payloads of NaNs.
        raw_bits = np.dtype(f"u{array.itemsize}")
        array = array.view(raw_bits).byteswap().view(array.dtype.newbyteorder("="))
    return np.asarray(array, order="C")


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def to_native(tensor: Tensor) -> _native.Array:
    array = to_numpy(tensor)
    return _native.Array(dtype_name(array), array.shape, _bytes_of(array))


def from_native(native: _native.Array, as_torch: bool) -> Tensor:
    """A writable copy of the library's array, which is immutable."""
    name = native.dtype
    array = np.empty(native.shape, numpy_dtype(name))
    _bytes_of(array)[:] = native.data
    if not as_torch:
        return array
    torch = import_torch("making tensors")
    if needs_ml_dtypes(name):
        return torch.from_numpy(array.view(raw_bits_name(name))).view(getattr(torch, name))
    return torch.from_numpy(array)


def without_none(tensors: object, role: str) -> dict[str, Tensor]:
    """One rank's tensors, without any that are None, such as an absent bias.

    `role` is what error messages call each tensor, such as "input".
    """
    if not isinstance(tensors, Mapping) or not all(isinstance(name, str) for name in tensors):
        raise InputError(
            f"the {role}s are a {type(tensors).__name__}; give a dict from names to tensors"
        )
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def with_replicated(
    tensors: object, role: str, replicated: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Like `without_none`, but adds the tensors that were given once for all ranks."""
    own, shared = without_none(tensors, role), without_none(replicated, role)
    if twice := own.keys() & shared.keys():
        raise InputError(f"{role} {min(twice)!r} is also given as a keyword; leave one of them out")
    return own | shared


def ranks_to_native(
    ranks: Ranks, role: str, replicated: Mapping[str, Tensor] | None = None
) -> list[dict[str, _native.Array]]:
    if not isinstance(ranks, Sequence) or isinstance(ranks, str):
        raise InputError(f"the {role}s are a {type(ranks).__name__}; give a list of dicts, by rank")
    converted: list[dict[str, _native.Array]] = [{} for _ in ranks]
    for rank, tensors in enumerate(ranks):
        with error_context(f"rank {rank}"):
            for name, tensor in with_replicated(tensors, role, replicated or {}).items():
                with error_context(f"{role} {name!r}"):
                    converted[rank][name] = to_native(tensor)
    return converted


def ranks_from_native(
    ranks: list[dict[str, _native.Array]], as_torch: bool
) -> list[dict[str, Tensor]]:
    return [{name: from_native(array, as_torch) for name, array in rank.items()} for rank in ranks]
