"""What torch.cuda and torch.accelerator answer outside torch."""

import contextlib
import uuid
from collections import defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch

from .._patching import Patches, refusal
from . import cuda_streams
from .device import current
from .placement import is_on_gpu

_CUDA_VERSION = "12.8"
#: By the cluster's `gpu.architecture`. Any other counts as Hopper.
_CAPABILITIES = {"Ampere": (8, 0), "Ada": (8, 9), "Hopper": (9, 0), "Blackwell": (10, 0)}
_TENSOR_TYPES = (
    "Float",
    "Double",
    "Half",
    "BFloat16",
    "Byte",
    "Char",
    "Short",
    "Int",
    "Long",
    "Bool",
)


def _nothing(*_args: Any, **_kwargs: Any) -> None:
    pass


def _always(value: Any) -> Any:
    return lambda *_args, **_kwargs: value


def _set_device(device: Any) -> None:
    gpu = current()
    gpu.index = gpu.index_of(device)
    gpu.initialise()


@contextlib.contextmanager
def _on_device(device: Any) -> Iterator[None]:
    gpu, earlier = current(), current().index
    gpu.index = gpu.index_of(device)
    try:
        yield
    finally:
        gpu.index = earlier


def _capability(device: Any = None) -> tuple[int, int]:
    return _CAPABILITIES.get(current().kind.architecture, _CAPABILITIES["Hopper"])


def _properties(device: Any = None) -> Any:
    kind, (major, minor) = current().kind, _capability()
    return SimpleNamespace(
        name=f"NVIDIA {kind.name}",
        major=major,
        minor=minor,
        total_memory=int(kind.memory_bytes),
        multi_processor_count=kind.multiprocessors,
        warp_size=32,
        # An H100's on any GPU, in kHz and bits. transformers picks its experts' kernels by them.
        memory_clock_rate=2_619_000,
        memory_bus_width=5120,
        uuid=uuid.UUID(int=current().index_of(device)),
    )


def _allocated(device: Any = None) -> int:
    return current().allocated_bytes


def _peak(device: Any = None) -> int:
    return current().peak_bytes


def _reset_peak(device: Any = None) -> None:
    current().peak_bytes = current().allocated_bytes


def _free_and_total(device: Any = None) -> tuple[int, int]:
    return max(0, _properties().total_memory - _allocated()), _properties().total_memory


def _memory_stats(device: Any = None) -> dict[str, int]:
    """There is no caching allocator, so what is reserved is what is allocated."""
    stats = defaultdict(int, num_alloc_retries=0, num_ooms=0)
    for kind in ("allocated", "reserved", "active", "requested"):
        stats[f"{kind}_bytes.all.current"] = _allocated()
        stats[f"{kind}_bytes.all.peak"] = _peak()
    return stats


class _TensorType(type):
    """The kind of torch.cuda.FloatTensor."""

    on_host: Any

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        return cls.on_host(*args).cuda(device)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.on_host) and is_on_gpu(value)


def _tensor_type(name: str) -> type:
    on_host = getattr(torch, name)
    return _TensorType(name, (), {"on_host": on_host, "dtype": on_host.dtype})


def _set_default_tensor_type(kind: Any) -> None:
    name = kind if isinstance(kind, str) else kind.__name__
    torch.set_default_dtype(getattr(torch, name.rpartition(".")[2]).dtype)
    torch.set_default_device("cuda" if isinstance(kind, _TensorType) or ".cuda." in name else None)


class _ProcessGroupNccl:
    """Torch's CPU build lacks the class. Programs name it for its options, which are ignored."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream
            self.config = SimpleNamespace()
            self._timeout = torch.distributed.default_pg_timeout


_MEMORY = {
    **dict.fromkeys(("memory_allocated", "memory_reserved", "memory_cached"), _allocated),
    **dict.fromkeys(("max_memory_allocated", "max_memory_reserved", "max_memory_cached"), _peak),
    **dict.fromkeys(
        ("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached"),
        _reset_peak,
    ),
    **dict.fromkeys(("mem_get_info", "get_memory_info"), _free_and_total),
    **dict.fromkeys(
        (
            *("empty_cache", "reset_accumulated_memory_stats", "set_per_process_memory_fraction"),
            *("_record_memory_history", "_set_allocator_settings"),
        ),
        _nothing,
    ),
    "memory_stats": _memory_stats,
    "memory_summary": lambda *_, **_kw: f"Allocated: {_allocated()} bytes; at most: {_peak()}",
    "get_allocator_backend": _always("native"),
}
_BOTH = {
    **_MEMORY,
    "is_available": _always(True),
    "device_count": lambda: current().count,
    "synchronize": lambda device=None: current().synchronize(),
    "current_stream": cuda_streams.current_stream,
    "set_stream": cuda_streams.set_stream,
}
_STREAMS = {"Stream": cuda_streams.Stream, "Event": cuda_streams.Event}
_NO_GRAPHS = refusal("CUDA graphs", "switch them off, since they change no value")
_CUDA = {
    **_BOTH,
    **_STREAMS,
    **{f"{name}Tensor": _tensor_type(f"{name}Tensor") for name in _TENSOR_TYPES},
    **dict.fromkeys(
        ("is_bf16_supported", "is_tf32_supported", "can_device_access_peer"), _always(True)
    ),
    **dict.fromkeys(("init", "_lazy_init"), lambda: current().initialise()),
    **dict.fromkeys(("ipc_collect", "set_sync_debug_mode"), _nothing),
    **dict.fromkeys(("stream", "StreamContext"), cuda_streams.stream),
    **dict.fromkeys(("graph", "make_graphed_callables", "graph_pool_handle"), _NO_GRAPHS),
    "cudart": _always(SimpleNamespace(cudaProfilerStart=_always(0), cudaProfilerStop=_always(0))),
    "check_error": _nothing,
    "_lazy_call": lambda call, **_: call(),
    "is_initialized": lambda: current().is_initialised,
    "is_current_stream_capturing": _always(False),
    "current_device": lambda: current().index,
    "set_device": _set_device,
    "device": _on_device,
    "device_of": lambda _tensor: _on_device(None),
    "default_stream": cuda_streams.default_stream,
    "get_device_name": lambda device=None: _properties(device).name,
    "get_device_capability": _capability,
    "get_device_properties": _properties,
    "get_arch_list": lambda: ["sm_{}{}".format(*_capability())],
}
_ACCELERATOR = {
    **_BOTH,
    **dict.fromkeys(("current_device_index", "current_device_idx"), lambda: current().index),
    **dict.fromkeys(("set_device_index", "set_device_idx"), _set_device),
    "current_accelerator": _always(torch.device("cuda")),
    "device_index": _on_device,
}


def install(patches: Patches) -> None:
    get_module = torch.get_device_module
    marks = ("range_push", "range_pop", "range_start", "range_end", "mark")
    answers: list[tuple[Any, dict[str, Any]]] = [
        (
            torch,
            _STREAMS | {"get_device_module": lambda device="cuda": get_module(device or "cuda")},
        ),
        (torch, {"set_default_tensor_type": _set_default_tensor_type}),
        (torch.cuda, _CUDA),
        (torch.cuda.memory, _MEMORY),
        (torch.cuda.streams, _STREAMS),
        (torch.accelerator, _ACCELERATOR),
        (torch.version, {"cuda": torch.version.cuda or _CUDA_VERSION}),
        (torch.distributed, {"is_nccl_available": _always(True)}),
        # It would put FlashAttention 3 or 4 behind operators that have CPU bodies here.
        (torch.nn.attention, {"activate_flash_attention_impl": _nothing}),
        (torch._utils, {"_get_available_device_type": _always("cuda")}),
    ]
    if not hasattr(torch.distributed, "ProcessGroupNCCL"):
        answers.append((torch.distributed, {"ProcessGroupNCCL": _ProcessGroupNccl}))
    for module, values in answers:
        patches.set_outside_torch(module, values)
    for name in marks:
        patches.set(torch.cuda.nvtx, name, _nothing)
    for name in ("start", "stop"):
        patches.set(torch.cuda.profiler, name, _nothing)
