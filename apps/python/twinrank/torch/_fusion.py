"""The mark for fused code. It needs no torch, so that marked code runs anywhere."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any


class _Pricing(threading.local):
    recorder: Any = None


#: A rank that is traced puts its Recorder here, on its own thread.
pricing = _Pricing()


@contextmanager
def fused() -> Iterator[None]:
    """Prices the operations inside as one kernel, whose temporaries never reach memory.

    It is a context manager or a decorator. It changes no value, and does nothing outside a
    simulated run with a cluster.
    """
    with nullcontext() if pricing.recorder is None else pricing.recorder.region():
        yield
