"""Hollow tensors: plain CPU tensors whose storage is address space that is never touched.

A storage is in one of three states:
- *computed*: it holds its real values, as every storage does in a run with values;
- *stand-in*: it is small, and holds values that were made up, or computed from made-up ones;
- *hollow*: it holds nothing.
"""

import ctypes
import enum
import mmap
from collections.abc import Callable
from typing import Any

import torch

from ..._native import ResourceError
from .._patching import Patches

#: The most elements of a tensor that is computed. The limit for integers is higher, since
#: token ids, masks and a router's choices steer control flow, and large floats seldom do.
_MOST_INTEGERS = 1 << 24
_MOST_FLOATS = 1 << 16
#: The most elements of a stand-in. They serve only to keep losses, norms and counts finite.
MOST_STAND_INS = 1 << 10

_ADDRESS_SPACE_BYTES = 1 << 43
_ALIGNMENT_BYTES = 512
#: Python names it only from 3.13 on.
_MAP_NORESERVE = 0x4000
_CPU = torch.device("cpu")
_storage_at = torch._C._construct_storage_from_data_pointer


class State(enum.IntEnum):
    COMPUTED = 0
    STAND_IN = 1
    HOLLOW = 2


class _AddressSpace:
    """Addresses are handed out in turn, and are never freed, since nothing is stored at them."""

    def __init__(self) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
        try:
            self._mapping = mmap.mmap(-1, _ADDRESS_SPACE_BYTES, flags=flags)
        except OSError as error:
            raise ResourceError(
                f"--no-values needs {_ADDRESS_SPACE_BYTES >> 40} TiB of address space, which takes "
                f"no memory ({error.strerror}); lift ulimit -v, and leave vm.overcommit_memory at 0"
            ) from None
        self._start = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        self._used_bytes = 0

    def storage(self, size_bytes: int) -> Any:
        if size_bytes > _ADDRESS_SPACE_BYTES:
            raise torch.OutOfMemoryError(f"a tensor of {size_bytes:,} bytes fits on no GPU")
        if self._used_bytes + size_bytes > _ADDRESS_SPACE_BYTES:
            self._used_bytes = 0
        address = self._start + self._used_bytes if size_bytes else 0
        self._used_bytes += size_bytes + -size_bytes % _ALIGNMENT_BYTES
        return _storage_at(address, _CPU, size_bytes)


#: Has an entry during a run without values.
_spaces: list[_AddressSpace] = []


def most_computed(dtype: Any) -> int:
    return _MOST_FLOATS if dtype.is_floating_point or dtype.is_complex else _MOST_INTEGERS


def state_of(storage: Any) -> State:
    return getattr(storage, "state", State.COMPUTED)


def is_hollow(tensor: Any) -> bool:
    return state_of(tensor.untyped_storage()) is State.HOLLOW


def is_computed(tensor: Any) -> bool:
    return state_of(tensor.untyped_storage()) is State.COMPUTED


def holds_values(tensor: Any) -> bool:
    """A large tensor that was read from a file is not hollow, but its values are left alone too."""
    return not _spaces or (not is_hollow(tensor) and tensor.numel() <= most_computed(tensor.dtype))


def is_whole_storage(tensor: Any) -> bool:
    return bool(tensor.nbytes == tensor.untyped_storage().nbytes())


def note_write(tensor: Any, is_computed: bool) -> None:
    """Updates the storage's state. It is computed again only if all of it has been overwritten."""
    if not _spaces or is_hollow(tensor):
        return
    storage = tensor.untyped_storage()
    if not is_computed:
        is_large = storage.nbytes() > most_computed(tensor.dtype) * tensor.itemsize
        storage.state = State.HOLLOW if is_large else State.STAND_IN
    elif is_whole_storage(tensor):
        storage.state = State.COMPUTED


def hollow_tensor(shape: Any, strides: Any, dtype: Any, size_bytes: int) -> Any:
    storage = _spaces[0].storage(size_bytes)
    storage.state = State.HOLLOW
    return torch.empty(0, dtype=dtype, device=_CPU).set_(storage, 0, shape, strides)


def make_hollow(storage: Any, size_bytes: int) -> None:
    # A storage can swap its memory only with one that is empty, or as large.
    for size in (0, size_bytes):
        storage._swap_data_ptr_(_spaces[0].storage(size))
    storage.state = State.HOLLOW


def _resize(original: Callable[..., Any], storage: Any, size_bytes: int) -> Any:
    if state_of(storage) is not State.HOLLOW:
        return original(storage, size_bytes)
    make_hollow(storage, size_bytes)
    return storage


def install(patches: Patches) -> None:
    """Call it before anything else wraps `resize_`, since it may not call the function it wraps."""
    _spaces.append(_AddressSpace())
    patches.callback(_spaces.clear)
    patches.wrap(torch.UntypedStorage, "resize_", _resize)
