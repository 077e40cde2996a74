"""Copies a rank's tensor to the host, with its float64 shadow and its DTensor placements."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..._tensors import to_numpy
from .._private import awaited, is_wrapper, local_part, unobserved
from .saved import Call, Sharding
from .shadows import in_float64

_FLOATS = (torch.float64, torch.float32, torch.bfloat16, torch.float16)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


def copy_of(tensor: Any, with_exact: bool) -> Call | None:
    """None for a tensor that has no ordinary values, such as a sparse or a complex one."""
    tensor = awaited(tensor)
    local = _awaited_local(tensor)
    sharding = sharding_of(tensor, local) if hasattr(tensor, "placements") else None
    with unobserved():
        is_plain = local.layout == torch.strided and not is_wrapper(type(local))
        if not is_plain or local.is_meta or local.dtype not in _FLOATS + _INTEGERS:
            return None
        # FSDP and ZeRO-3 keep tensors whose storage they have freed.
        if local.numel() > 0 and local.untyped_storage().nbytes() == 0:
            return None
        values = local.detach() if local.dtype in _FLOATS else local.long()
        exact = _copied(in_float64(values)) if with_exact else None
        return Call(_copied(values), exact, sharding)


def _awaited_local(tensor: Any) -> Any:
    return local_part(awaited(getattr(tensor, "_local_tensor", tensor)))


def _copied(tensor: Any) -> NDArray[Any]:
    # NumPy would forbid resizing the storage that it is given.
    return to_numpy(tensor.to("cpu", copy=True))


def _chunk(indices: NDArray[np.int64], chunks: int, index: int) -> NDArray[np.int64]:
    """As torch.chunk divides: the last ones may be short or empty."""
    size = -(-len(indices) // chunks)
    return indices[index * size : (index + 1) * size]


def sharding_of(tensor: Any, local: Any) -> Sharding | None:
    mesh, shape = tensor.device_mesh, list(tensor.shape)
    if (coordinates := mesh.get_coordinate()) is None:
        return None
    indices = [np.arange(size) for size in shape]
    summand = []
    for placement, size, index in zip(tensor.placements, mesh.shape, coordinates, strict=True):
        if placement.is_partial():
            summand.append(index)
        elif (axis := getattr(placement, "dim", None)) is not None:
            # FSDP shards inside each of the parts that tensor parallelism then takes.
            parts = int(getattr(placement, "split_factor", 1))
            indices[axis] = np.concatenate(
                [_chunk(_chunk(indices[axis], parts, part), size, index) for part in range(parts)]
            )
    if [len(each) for each in indices] != list(local.shape):
        return None
    with unobserved():
        ranks = mesh.mesh.flatten().tolist()
    listed = [
        None if len(x) == size else x.tolist() for x, size in zip(indices, shape, strict=True)
    ]
    placements = ", ".join(map(repr, tensor.placements))
    return Sharding(shape, listed, ranks, placements, summand)
