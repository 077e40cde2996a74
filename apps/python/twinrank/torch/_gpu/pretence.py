"""Installs the pretended GPU, and handles the devices that reach torch unseen by a mode."""

import functools
import threading
import warnings
from typing import Any

import torch

from .._fusion import pricing
from .._job import Job
from .._patching import Original, Patches
from .._private import before_each_backward
from . import (
    autocast,
    cuda_api,
    cuda_streams,
    flash_attn,
    flex_attention,
    fused_attention,
    generators,
    libraries,
    operators,
    parallelism,
    triton_kernels,
)
from .device import Block, Gpu, block_of, current, make_current, names_gpu, put_on_gpu
from .placement import DEFAULT_GPU, device_mode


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


def _in_device_mode(original: Original, *args: Any, **kwargs: Any) -> Any:
    with device_mode():
        return original(*args, **kwargs)


def _make_default_device(original: Original, context: Any, device: Any) -> None:
    original(context, DEFAULT_GPU if names_gpu(device) else device)


def _get_default_device() -> Any:
    device = torch.utils._device.CURRENT_DEVICE or torch.device("cpu")
    return torch.device("cuda", current().index) if device == DEFAULT_GPU else device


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


def _priced_as_compiled(function: Original) -> Original:
    @functools.wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        if pricing.recorder is None:
            return function(*args, **kwargs)
        return pricing.recorder.run_compiled(function, args, kwargs)

    return compiled


def _compile(model: Any = None, **options: Any) -> Any:
    """Code runs eagerly. A module still gets its wrapper, since checkpoints have `_orig_mod`."""
    if model is None:
        return functools.partial(_compile, **options)
    if options.get("disable"):
        return model
    fuses = options.get("backend") not in ("eager", "aot_eager")
    wrapper = torch.compiler.disable(model) if isinstance(model, torch.nn.Module) else model
    if not isinstance(wrapper, torch.nn.Module):
        return _priced_as_compiled(wrapper) if fuses else wrapper
    if fuses:
        wrapper.forward = _priced_as_compiled(wrapper.forward)
    return wrapper


def _map_devices(patches: Patches) -> None:
    # `backward` is a torch function, so the mode is popped while it calls the user's hooks.
    before_each_backward(patches, _in_device_mode)
    # A thread starts with no mode, and one that prefetches batches moves them to the GPU.
    patches.wrap(threading.Thread, "_bootstrap_inner", _in_device_mode)
    patches.wrap(torch.utils._device.DeviceContext, "__init__", _make_default_device)
    patches.set_outside_torch(torch, {"get_default_device": _get_default_device})
    patches.wrap(torch.UntypedStorage, "resize_", _resize_storage)
    patches.set(
        torch.UntypedStorage, "cuda", lambda storage, *_: _load_storage(storage.clone(), "cuda")
    )
    patches.wrap(torch._C, "_construct_storage_from_data_pointer", _storage_at)
    readers = [(0, lambda _storage: None, _load_storage), *torch.serialization._package_registry]
    patches.set(torch.serialization, "_package_registry", readers)


def install(patches: Patches, job: Job) -> None:
    assert job.gpu is not None
    make_current(Gpu(job.gpu, job.node_size))
    _hide_real_gpus(patches)
    for part in (
        *(cuda_api, cuda_streams, generators, autocast, operators, parallelism),
        *(fused_attention, flash_attn, flex_attention, triton_kernels, libraries),
    ):
        part.install(patches)
    _map_devices(patches)
    patches.set(torch, "compile", _compile)
    patches.enter_context(warnings.catch_warnings())
    # Torch says these of the CPU that it sees.
    for start in ("'pin_memory' argument is set as true", "DTensor random operators may not"):
        warnings.filterwarnings("ignore", start)
