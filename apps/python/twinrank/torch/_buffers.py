"""Tensors to the simulator's flat arrays and back, keeping every bit.

Like NCCL, the simulator sees only a type and a count.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch

from .._native import InputError
from ._hazards import span_bytes
from ._hollow import memory
from ._patching import unsupported
from ._private import awaited, is_wrapper, unobserved
from ._simulator.messages import Payload, StandIn
from ._tracing.kernels import TRACE_DTYPES

#: The types that the simulator can add. Any other moves as bytes, as FP8 does.
_ELEMENTS = {dtype: dtype for dtype, name in TRACE_DTYPES.items() if "float8" not in name} | {
    torch.bool: torch.uint8,
    torch.complex64: torch.float32,
    torch.complex128: torch.float64,
}

# Tensor.numpy() would forbid resizing the storage ever after, which FSDP does.
_memory_view = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_WRITABLE = 0x200


def can_be_added(dtype: Any) -> bool:
    return dtype in _ELEMENTS


def _is_flat(tensor: Any) -> bool:
    return bool(tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg())


def _bytes_of(flat: Any) -> memoryview:
    """Valid only while the tensor lives."""
    if flat.numel() == 0:
        return memoryview(bytearray())
    _require_storage(flat)
    view: memoryview = _memory_view(flat.data_ptr(), flat.nbytes, _WRITABLE)
    return view


def _require_storage(tensor: Any) -> None:
    if tensor.numel() > 0 and tensor.untyped_storage().nbytes() < span_bytes(tensor)[1]:
        raise InputError(
            f"the storage of a buffer of shape {list(tensor.shape)} has been freed; "
            "keep it until the call has been waited for"
        )


def _plain(tensor: Any) -> Any:
    if type(tensor) is not torch.Tensor:
        tensor = awaited(tensor)
        if is_wrapper(type(tensor)):
            unsupported(f"sending a {type(tensor).__name__}", "pass its local tensor")
    if not tensor.is_cpu:
        unsupported(f"tensors on {tensor.device}", "keep them on the CPU")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        unsupported("sparse, nested or quantised tensors", "pass dense ones")
    return tensor


class Buffer:
    """Tensors of one type, end to end."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self.tensors = [_plain(tensor) for tensor in tensors]
        self.dtype = self.tensors[0].dtype
        for tensor in self.tensors:
            if tensor.dtype != self.dtype:
                raise InputError(f"a list has {self.dtype} and {tensor.dtype}; use one type")
        element = _ELEMENTS.get(self.dtype, torch.uint8)
        self.element_name = str(element).removeprefix("torch.")
        #: In the simulator's elements, of which a tensor's element may take several.
        self.counts: list[int] = [tensor.nbytes // element.itemsize for tensor in self.tensors]
        self.count = sum(self.counts)
        self._flats: list[Any] = []

    @property
    def has_values(self) -> bool:
        return all(map(memory.holds_values, self.tensors))

    def read(self, rows: int | None = None) -> Payload:
        """As one vector or as equal `rows`."""
        shape = [self.count] if rows is None else [rows, self.count // rows]
        if not self.has_values:
            for tensor in self.tensors:
                _require_storage(tensor)
            return Payload(self.element_name, shape, None, is_computed=False)
        # The payload may point into these.
        self._flats = flats = [
            each if _is_flat(each) else _flattened(each) for each in self.tensors
        ]
        data = (
            _bytes_of(flats[0]) if len(flats) == 1 else memoryview(b"".join(map(_bytes_of, flats)))
        )
        return Payload(self.element_name, shape, data, all(map(memory.is_computed, self.tensors)))

    def pin_storage(self) -> None:
        """NCCL has the tensors' addresses, so giving one new `data` does not redirect the call."""
        with unobserved():
            self.tensors = [tensor.detach() for tensor in self.tensors]

    def scaled(self, factor: Any) -> "Buffer":
        if not all(map(memory.is_computed, self.tensors)) or not self.has_values:
            return self
        with unobserved():
            return Buffer([(tensor.detach() * factor).to(self.dtype) for tensor in self.tensors])

    def write(self, result: memoryview | StandIn) -> None:
        """Behind autograd's back, as a real collective writes."""
        data = result.data if isinstance(result, StandIn) else result
        for tensor in self.tensors:
            memory.note_write(tensor, is_computed=not isinstance(result, StandIn))
        if data is None:
            return
        start = 0
        for tensor in self.tensors:
            part, start = data[start : start + tensor.nbytes], start + tensor.nbytes
            if _is_flat(tensor):
                _bytes_of(tensor)[:] = part
            else:
                _write_strided(tensor, part)


def _flattened(tensor: Any) -> Any:
    _require_storage(tensor)
    with unobserved():
        return tensor.detach().resolve_conj().resolve_neg().contiguous()


def _write_strided(tensor: Any, data: memoryview) -> None:
    _require_storage(tensor)
    with unobserved(), torch.inference_mode(tensor.is_inference()):
        flat = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        _bytes_of(flat)[:] = data
        tensor.data.copy_(flat)
