"""What passes between a rank and the simulator. All of it can cross between processes."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, NoReturn, Protocol


class Stopped(BaseException):
    """Ends a rank after the run has failed. A script's `except Exception` cannot swallow it."""


class Site(NamedTuple):
    """What the user called, and where."""

    call: str
    file: str
    line: int
    #: If `file` is an installed package's, the "file:line" of the user's own code that led there.
    caller: str = ""

    @property
    def place(self) -> str:
        return f"{PurePath(self.file).name}:{self.line}"

    def __str__(self) -> str:
        return f"{self.call} at {self.place}" + (f" (from {self.caller})" if self.caller else "")


class Payload(NamedTuple):
    """A buffer's bytes, which are valid only during the call that they are passed to."""

    dtype: str
    shape: Sequence[int]
    #: None if the buffer is hollow.
    data: memoryview | None
    is_computed: bool = True


class StandIn(NamedTuple):
    """A result that depends on values which were not computed. It may have made-up ones."""

    data: memoryview | None


class Native(NamedTuple):
    """A class of the native module, and the arguments to make one with."""

    kind: str
    arguments: tuple[Any, ...]


class Message(NamedTuple):
    """What NCCL ignores about a send or a receive."""

    #: A global rank.
    peer: int
    tag: int
    count: int  # type: ignore[assignment]
    #: Its sizes and strides, or None if it is contiguous.
    layout: tuple[tuple[int, ...], tuple[int, ...]] | None


class Wait(NamedTuple):
    """A rank needs the first `calls` of a channel to have finished."""

    channel: int
    #: How many it has had the results of.
    delivered: int
    calls: int
    #: A poll also ends, with no results, once no other rank can move.
    is_poll: bool = False
    #: What a deadlock's report should add about this wait.
    note: str = ""


class Ended:
    """A rank's program is over."""


#: For each call that has not been delivered yet, the bytes of each of its results.
Results = list[list[memoryview | StandIn]]


class Link(Protocol):
    """A rank's way to its Endpoint, from a thread or from another process."""

    def tell(self, method: str, *arguments: Any) -> None:
        """Calls a method of the Endpoint, in order, but perhaps only later."""

    def post(self, *arguments: Any) -> None:
        """Calls `Endpoint.post`, and has copied any Payload by the time that it returns."""

    def block(self, wait: Wait) -> Results | None:
        """Other ranks run meanwhile. The results are valid until the link is next used."""

    def fail(self, error: BaseException) -> NoReturn:
        """Ends the run with this error, whatever the script catches."""
