"""torch.cuda's streams and events, which order the trace and the checks for hazards."""

import contextlib
import time
from typing import Any

import torch

from .._patching import Patches
from .._streams import Mark, StreamOrder
from .device import current


class Stream(torch.Stream):  # type: ignore[misc]
    """It derives from torch's class because `record_stream` takes no other."""

    def __new__(cls, *_args: Any, **_kwargs: Any) -> Any:
        return super().__new__(cls, device="cpu")

    def __init__(
        self, device: Any = None, priority: int = 0, *, order: StreamOrder | None = None
    ) -> None:
        self.priority = priority
        self.order = order or current().streams.add()
        current().streams.has_users_streams |= order is None and type(self) is not _TorchsStream
        self.cuda_stream = 0 if self.order is current().streams.default else id(self.order)
        self._entered: list[StreamOrder] = []

    @property
    def device(self) -> Any:
        return torch.device("cuda", current().index)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def wait_stream(self, stream: Any) -> None:
        if isinstance(stream, Stream):
            current().streams.follow(self.order, current().streams.mark(stream.order))

    def wait_event(self, event: Any) -> None:
        if isinstance(event, Event):
            event.wait(self)

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        current().streams.synchronize(current().streams.mark(self.order))

    def query(self) -> bool:
        self.synchronize()
        return True

    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> "Stream":
        self._entered.append(current().streams.current)
        set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        current().streams.current = self._entered.pop()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.order is self.order

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return id(self.order)


class _TorchsStream(Stream):
    """One that FSDP makes."""


class Event:
    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        self._mark = Mark({}, {})
        self._seconds = 0.0

    def record(self, stream: Stream | None = None) -> None:
        self._mark = current().streams.mark(_order_of(stream))
        self._seconds = time.perf_counter()

    def wait(self, stream: Stream | None = None) -> None:
        current().streams.follow(_order_of(stream), self._mark)

    def synchronize(self) -> None:
        current().streams.synchronize(self._mark)

    def query(self) -> bool:
        """The values are there at once. A poll takes no time, so the trace has no wait for it."""
        current().streams.synchronize(self._mark._replace(frontier={}))
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds of this host's clock, as `time` would give. It is no prediction."""
        return 1000 * (end_event._seconds - self._seconds)


def _order_of(stream: Stream | None) -> StreamOrder:
    return stream.order if isinstance(stream, Stream) else current().streams.current


def current_stream(device: Any = None) -> Stream:
    return Stream(order=current().streams.current)


def default_stream(device: Any = None) -> Stream:
    return Stream(order=current().streams.default)


def set_stream(stream: Stream) -> None:
    current().streams.current = stream.order


def stream(stream: Stream | None) -> Any:
    """A context manager that can be entered again, as torch's can."""
    return stream if isinstance(stream, Stream) else contextlib.nullcontext()


def install(patches: Patches) -> None:
    """FSDP asks the module of its device for streams, and to torch that device is the CPU."""
    patches.set(torch.cpu, "Stream", _TorchsStream)
    for name, value in (("Event", Event), ("current_stream", current_stream), ("stream", stream)):
        patches.set(torch.cpu, name, value)
