"""Makes a DTensor's random initial values the same on every world, as a comparison needs them."""

import functools
from typing import Any

import torch

from .._patching import Patches
from .copies import sharding_of


def _draw_whole(tensor: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    local = tensor._local_tensor
    sharding = sharding_of(tensor, local)
    if sharding is None or sharding.summand or local.is_meta:
        return getattr(torch.Tensor, method)(tensor, *args, **kwargs)
    with torch.no_grad():
        whole = getattr(local.new_empty(tensor.shape), method)(*args, **kwargs)
        for axis, indices in enumerate(sharding.indices):
            if indices is not None:
                whole = whole.index_select(axis, whole.new_tensor(indices, dtype=torch.int64))
        local.copy_(whole)
    return tensor


def draw_whole_dtensors(patches: Patches) -> None:
    """Each rank draws the whole tensor, and keeps its shard. `torch.nn.init` calls these two."""

    def replace(package: Any) -> None:
        for method in ("normal_", "uniform_"):
            patches.set(package.DTensor, method, functools.partialmethod(_draw_whole, method))

    patches.after_import("torch.distributed.tensor", replace)
