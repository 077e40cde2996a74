"""Installs the pretended GPU, and handles the devices that reach torch unseen by a mode."""

import contextlib
import sys
import threading
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from .._job import Job
from .._patching import Patches, is_inside_torch
from . import (
    attention,
    autocast,
    cuda_api,
    flash_attn,
    generators,
    libraries,
    operators,
    triton_kernels,
)
from .device import Block, Gpu, block_of, current, make_current, names_gpu, put_on_gpu
from .placement import DEFAULT_GPU, device_mode

Original = Callable[..., Any]


def _hide_real_gpus(patches: Patches) -> None:
    """In torch's CUDA build."""
    if torch.backends.cuda.is_built():
        # Torch's C++ counts the GPUs once, and keeps the answer.
        with Patches() as hidden:
            hidden.set_variables({"CUDA_VISIBLE_DEVICES": ""})
            torch._C._cuda_getDeviceCount()
    patches.set(torch.cuda, "is_available", lambda: False)
    patches.set(torch.cuda, "device_count", lambda: 0)
    patches.set(torch._C, "_accelerator_getAccelerator", lambda: None)
    patches.set(torch._C, "_get_accelerator", lambda *_: torch.device("cpu"))


def _run_backward(original: Original, *args: Any, **kwargs: Any) -> Any:
    """`backward` is a torch function, so the mode is popped while it calls the user's hooks."""
    with device_mode():
        return original(*args, **kwargs)


def _run_thread(original: Original, thread: threading.Thread) -> None:
    """A thread starts with no mode, and one that prefetches batches moves them to the GPU."""
    with device_mode():
        original(thread)


def _make_default_device(original: Original, context: Any, device: Any) -> None:
    original(context, DEFAULT_GPU if names_gpu(device) else device)


def _get_default_device() -> Any:
    device = torch.utils._device.CURRENT_DEVICE or torch.device("cpu")
    return torch.device("cuda", current().index) if device == DEFAULT_GPU else device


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
    original(ddp, module, None, None, *args, **kwargs)


def _make_fsdp(original: Original, fsdp: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    device_id = kwargs.get("device_id")
    if names_gpu(device_id) and not any(each.is_meta for each in module.parameters()):
        module.to(device_id)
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


def _let_fsdp_use_the_cpu(patches: Patches, fsdp: Any) -> None:
    patches.wrap(fsdp.FullyShardedDataParallel, "__init__", _make_fsdp)
    patches.set(fsdp._init_utils, "_check_module_states_for_sync_module_states", lambda _: None)


def _resize_storage(original: Original, storage: Any, size_bytes: int) -> Any:
    """FSDP frees gathered weights this way."""
    result = original(storage, size_bytes)
    if (block := block_of(storage)) is not None:
        block.resize(size_bytes)
    return result


def _storage_at(original: Original, address: int, device: Any, size_bytes: int) -> Any:
    """Such a storage does not own its memory."""
    if not names_gpu(device):
        return original(address, device, size_bytes)
    storage = original(address, torch.device("cpu"), size_bytes)
    storage.gpu_block = Block(current(), 0)
    return storage


def _load_storage(storage: Any, location: str) -> Any:
    """For torch.load, which tries the next reader if this one gives None."""
    if not names_gpu(location):
        return None
    current().initialise()
    return put_on_gpu(storage)


def _compile(model: Any = None, **_options: Any) -> Any:
    """Code runs eagerly. A module still gets its wrapper, since checkpoints have `_orig_mod`."""
    if model is None:
        return _compile
    return torch.compiler.disable(model) if isinstance(model, torch.nn.Module) else model


def _map_devices(patches: Patches) -> None:
    for owner in (torch.autograd, torch.autograd.graph):
        patches.wrap(owner, "_engine_run_backward", _run_backward)
    patches.wrap(threading.Thread, "_bootstrap_inner", _run_thread)
    patches.wrap(torch.utils._device.DeviceContext, "__init__", _make_default_device)
    patches.set_outside_torch(torch, {"get_default_device": _get_default_device})
    patches.wrap(torch.UntypedStorage, "resize_", _resize_storage)
    patches.set(
        torch.UntypedStorage, "cuda", lambda storage, *_: _load_storage(storage.clone(), "cuda")
    )
    patches.wrap(torch._C, "_construct_storage_from_data_pointer", _storage_at)
    readers = [(0, lambda _storage: None, _load_storage), *torch.serialization._package_registry]
    patches.set(torch.serialization, "_package_registry", readers)


def _let_parallelism_use_the_cpu(patches: Patches) -> None:
    patches.wrap(dist.DeviceMesh, "__init__", _make_mesh)
    patches.set(dist.DeviceMesh, "device_type", property(_mesh_device_type))
    patches.wrap(torch.nn.parallel.DistributedDataParallel, "__init__", _make_ddp)
    patches.wrap(torch.nn.parallel.DistributedDataParallel, "_check_comm_hook", _check_comm_hook)
    patches.after_import(
        "torch.distributed.fsdp", lambda fsdp: _let_fsdp_use_the_cpu(patches, fsdp)
    )
    patches.add(torch.cpu.Stream, "synchronize", lambda _: None)
    patches.after_import(
        "torch.distributed.tensor._api",
        lambda module: patches.wrap(module, "_dtensor_init_helper", _make_dtensor),
    )
    adam = sys.modules["torch.optim.adam"]
    patches.set(adam, "_get_capturable_supported_devices", lambda **_: ["cpu"])


def install(patches: Patches, job: Job) -> None:
    assert job.gpu is not None
    make_current(Gpu(job.gpu, job.node_size))
    _hide_real_gpus(patches)
    for part in (cuda_api, generators, autocast, operators, flash_attn, triton_kernels, libraries):
        part.install(patches)
    _map_devices(patches)
    _let_parallelism_use_the_cpu(patches)
    patches.set(torch, "compile", _compile)
    patches.after_import(
        "torch.nn.attention.flex_attention",
        lambda module: attention.replace_flex_attention(patches, module),
    )
    patches.enter_context(warnings.catch_warnings())
    # Torch says these of the CPU that it sees.
    for start in ("'pin_memory' argument is set as true", "DTensor random operators may not"):
        warnings.filterwarnings("ignore", start)
