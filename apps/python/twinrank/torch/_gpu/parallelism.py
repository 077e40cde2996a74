"""Lets DDP, FSDP, DTensor and the optimizers work on the CPU as they would on a GPU."""

import contextlib
import functools
import sys
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from .._patching import Original, Patches, is_inside_torch
from .._private import awaited, dense_storage
from .device import current, making_on_gpu, names_gpu, put_on_gpu
from .placement import is_on_gpu


def _make_mesh(original: Original, mesh: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
    if device_type == "cuda":
        current().initialise()
        current().has_mesh, device_type = True, "cpu"
    original(mesh, device_type, *args, **kwargs)


def _mesh_device_type(mesh: Any) -> str:
    is_seen = current().has_mesh and not is_inside_torch(sys._getframe(1))
    return "cuda" if is_seen else str(mesh._device_type)


def _make_ddp(
    original: Original,
    ddp: Any,
    module: Any,
    device_ids: Any = None,
    output_device: Any = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    with making_on_gpu(any(map(is_on_gpu, module.parameters())) or None):
        original(ddp, module, None, None, *args, **kwargs)


def _rebuild_buckets(original: Original, reducer: Any) -> Any:
    """DDP's C++ makes them from nothing, on what it takes to be the parameters' device."""
    with making_on_gpu(current().is_initialised):
        return original(reducer)


def _move_to_gpu(parameters: list[Any], buffers: list[Any], _device: Any) -> None:
    for each in (*parameters, *buffers):
        each.data = each.data.cuda()


def _make_fsdp(original: Original, fsdp: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    device_id = kwargs.get("device_id")
    with Patches() as patches:
        # FSDP moves and shards one unit at a time, so the whole model is never on the GPU.
        if names_gpu(device_id):
            steps = sys.modules["torch.distributed.fsdp._init_utils"]
            patches.set(steps, "_move_states_to_device", _move_to_gpu)
        original(fsdp, module, *args, **kwargs | {"device_id": torch.device("cpu")})


def _check_comm_hook(original: Original, ddp: Any, hook: Any) -> None:
    """DDP takes its bfloat16 hook only from a build with NCCL."""
    with Patches() as patches:
        patches.set(torch.version, "cuda", "any")
        patches.set(dist, "is_nccl_available", lambda: True)
        original(ddp, hook)


def _make_dtensor(original: Original, *args: Any, **kwargs: Any) -> Any:
    """Its random factories need a tracker of offsets, which a mesh of CPUs does not get."""
    tracker = SimpleNamespace(_distribute_region=lambda *_, **_kw: contextlib.nullcontext())
    with Patches() as patches:
        patches.set(sys.modules["torch.distributed.tensor._random"], "_rng_tracker", tracker)
        return original(*args, **kwargs)


def _wrap_in_dtensor(original: Original, kind: type, local: Any, *args: Any, **kwargs: Any) -> Any:
    """FSDP and DTensor move tensors to a mesh's device, and to torch they are there already."""
    if current().has_mesh and (storage := dense_storage(local)) is not None:
        put_on_gpu(storage)
    return original(kind, local, *args, **kwargs)


def _reshard(x: Any, gather_dim: int, shard_dim: int, mesh: Any, mesh_dim: int) -> Any:
    """By an all-to-all, where on a mesh of CPUs DTensor would gather the whole tensor."""
    collectives = sys.modules["torch.distributed._functional_collectives"]
    sent = torch.stack(x.chunk(mesh.size(mesh_dim), shard_dim))
    received = collectives.all_to_all_single(sent, None, None, (mesh, mesh_dim))
    return torch.cat(awaited(received).unbind(), gather_dim)


def _let_dtensor_use_the_cpu(patches: Patches, module: Any) -> None:
    patches.wrap(module._api, "_dtensor_init_helper", _make_dtensor)
    wrapper = functools.partial(_wrap_in_dtensor, module.DTensor.__new__)
    patches.set(module.DTensor, "__new__", staticmethod(wrapper))
    patches.set(module.placement_types, "shard_dim_alltoall", _reshard)


def _let_fsdp_use_the_cpu(patches: Patches, fsdp: Any) -> None:
    patches.wrap(fsdp.FullyShardedDataParallel, "__init__", _make_fsdp)
    patches.set(fsdp._init_utils, "_check_module_states_for_sync_module_states", lambda _: None)
    # Without a mesh, fully_shard makes one of the accelerator, which torch takes to be the CPU.
    patches.wrap(
        fsdp._fully_shard._fsdp_init,
        "init_device_mesh",
        lambda original, _type, *args, **kwargs: original("cuda", *args, **kwargs),
    )


def _capturable_devices(supports_xla: bool = True) -> list[str]:
    """Importing torch.distributed.optim compiles this with TorchScript, which takes no lambda."""
    return ["cpu"]


def install(patches: Patches) -> None:
    patches.wrap(dist.DeviceMesh, "__init__", _make_mesh)
    patches.set(dist.DeviceMesh, "device_type", property(_mesh_device_type))
    patches.wrap(torch.nn.parallel.DistributedDataParallel, "__init__", _make_ddp)
    patches.wrap(torch.nn.parallel.DistributedDataParallel, "_check_comm_hook", _check_comm_hook)
    patches.after_import(
        "torch.distributed.fsdp", lambda fsdp: _let_fsdp_use_the_cpu(patches, fsdp)
    )
    patches.wrap(dist.Reducer, "_rebuild_buckets", _rebuild_buckets)
    patches.after_import(
        "torch.distributed.tensor", lambda module: _let_dtensor_use_the_cpu(patches, module)
    )
    # On CUDA an optimizer updates all parameters in each kernel, with temporaries for them all.
    optimizer = sys.modules["torch.optim.optimizer"]
    patches.set(optimizer, "_get_foreach_kernels_supported_devices", lambda: ["cpu"])
    adam = sys.modules["torch.optim.adam"]
    patches.set(adam, "_get_capturable_supported_devices", _capturable_devices)
