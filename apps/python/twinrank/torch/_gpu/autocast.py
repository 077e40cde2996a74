"""CUDA's autocast and GradScaler, on the CPU's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from .._patching import Patches

#: CUDA's autocast runs these in float32, and the CPU's does not.
_NAMES = (
    "softmax log_softmax softmin softplus layer_norm group_norm normalize cosine_similarity sum "
    "cumsum cumprod norm logsumexp exp expm1 log log1p log2 log10 pow __pow__ reciprocal rsqrt"
)
IN_FLOAT32 = [
    getattr(owner, name)
    for owner in (torch, torch.Tensor, functional)
    for name in _NAMES.split()
    if hasattr(owner, name)
]


def widened(args: Sequence[Any], is_on_gpu: Callable[[Any], bool]) -> tuple[Any, ...]:
    def is_narrow(value: Any) -> bool:
        is_half = isinstance(value, torch.Tensor) and value.dtype in (torch.bfloat16, torch.float16)
        return is_half and is_on_gpu(value)

    return tuple(value.float() if is_narrow(value) else value for value in args)


def cast(*tensors: Any) -> list[Any]:
    """As autocast casts the operands of a GEMM or of attention."""
    if not torch._C.is_autocast_enabled("cpu"):
        return list(tensors)
    dtype = torch._C.get_autocast_dtype("cpu")
    is_cast = [each is not None and each.is_floating_point() for each in tensors]
    return [
        each.to(dtype) if wanted else each for each, wanted in zip(tensors, is_cast, strict=True)
    ]


def _on_cpu(device_type: Any) -> Any:
    return "cpu" if str(device_type).startswith("cuda") else device_type


def _dtype(device_type: str = "cuda") -> Any:
    """CUDA's default is float16, and the CPU's is bfloat16."""
    if device_type == "cuda" and not torch._C.is_autocast_enabled("cpu"):
        return torch.float16
    return torch._C.get_autocast_dtype(_on_cpu(device_type))


def _make_autocast(
    original: Callable[..., None],
    self: Any,
    device_type: str,
    dtype: Any = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> None:
    if _on_cpu(device_type) != device_type:
        dtype = dtype or _dtype()
        # CUDA takes float32 to mean no casts, and the CPU warns about it.
        enabled = enabled and dtype != torch.float32
    original(self, _on_cpu(device_type), dtype, enabled, cache_enabled)


def _make_scaler(
    original: Callable[..., None], self: Any, device: Any = "cuda", *args: Any, **kwargs: Any
) -> None:
    original(self, _on_cpu(device), *args, **kwargs)


def install(patches: Patches) -> None:
    def is_enabled(device_type: str = "cuda") -> bool:
        return bool(torch._C.is_autocast_enabled(_on_cpu(device_type)))

    patches.wrap(torch.autocast, "__init__", _make_autocast)
    patches.wrap(torch.amp.GradScaler, "__init__", _make_scaler)
    patches.set(torch, "is_autocast_enabled", is_enabled)
    patches.set(torch, "get_autocast_dtype", _dtype)
    patches.set(torch, "get_autocast_gpu_dtype", _dtype)
