"""The state of one rank's pretended GPU."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

from ... import _native
from .._fusion import pricing
from .._rank import Rank
from .._streams import Streams


class Block:
    """A storage has one of these as an attribute while it is on the GPU."""

    def __init__(self, gpu: "Gpu", size_bytes: int) -> None:
        self._gpu, self._size_bytes = gpu, 0
        self.resize(size_bytes)

    def resize(self, size_bytes: int) -> None:
        gpu = self._gpu
        gpu.allocated_bytes += size_bytes - self._size_bytes
        gpu.peak_bytes = max(gpu.peak_bytes, gpu.allocated_bytes)
        self._size_bytes = size_bytes

    def __del__(self) -> None:
        self._gpu.allocated_bytes -= self._size_bytes


class Gpu:
    def __init__(self, kind: _native.Gpu, count: int) -> None:
        """`count` is how many the node has."""
        self.kind, self.count = kind, count
        #: The one that torch.cuda.set_device chose.
        self.index = 0
        self.streams = Streams()
        self.generator = torch.Generator()
        self.allocated_bytes = self.peak_bytes = 0
        self.is_initialised = False
        #: Whether the program has asked for a DeviceMesh of GPUs.
        self.has_mesh = False
        self.rank: Rank | None = None

    def attach(self, rank: Rank) -> None:
        self.rank = rank
        self.generator.manual_seed(rank.index)
        if self.is_initialised:
            self.initialise()

    def initialise(self) -> None:
        self.is_initialised = True
        if self.rank is not None:
            self.rank.start_checking()
        if pricing.recorder is not None:
            pricing.recorder.use_gpu(block_of)

    def synchronize(self) -> None:
        if self.rank is not None:
            self.rank.synchronize()

    def index_of(self, device: Any) -> int:
        index = device if device is None or isinstance(device, int) else torch.device(device).index
        if index is not None and index >= self.count:
            raise RuntimeError(
                f"CUDA error: invalid device ordinal {index}, since the node has {self.count} "
                "GPUs; choose the device by LOCAL_RANK"
            )
        return self.index if index is None or index < 0 else int(index)

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        """Random numbers come from the GPU's generator meanwhile."""
        hosts = torch.default_generator.get_state()
        torch.default_generator.set_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(torch.default_generator.get_state())
            torch.default_generator.set_state(hosts)


class _Request(threading.local):
    #: While a call with a device argument runs, whether that is the GPU.
    wants_gpu: bool | None = None


request = _Request()


@contextlib.contextmanager
def making_on_gpu(wants_gpu: bool | None) -> Iterator[None]:
    earlier, request.wants_gpu = request.wants_gpu, wants_gpu
    try:
        yield
    finally:
        request.wants_gpu = earlier


_current: list[Gpu] = []


def make_current(gpu: Gpu) -> None:
    _current[:] = [gpu]


def current() -> Gpu:
    return _current[0]


def names_gpu(device: Any) -> bool:
    """For a device in any of the forms that torch takes."""
    if isinstance(device, str):
        return device.startswith("cuda")
    return type(device) is int or getattr(device, "type", None) == "cuda"


def block_of(storage: Any) -> Block | None:
    return getattr(storage, "gpu_block", None)


def put_on_gpu(storage: Any) -> Any:
    if block_of(storage) is None:
        storage.gpu_block = Block(current(), storage.nbytes())
    return storage
