"""The mark for fused code. It needs no torch, so that marked code runs anywhere."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext


class _Pricing(threading.local):
    open_region: Callable[[], AbstractContextManager[None]] = nullcontext


#: A rank whose compute is priced sets this on its own thread.
pricing = _Pricing()


@contextmanager
def fused() -> Iterator[None]:
    """Prices the operations inside as one kernel, whose temporaries never reach memory.

    It is a context manager or a decorator. It changes no value, and does nothing outside a
    simulated run with a cluster.
    """
    with pricing.open_region():
        yield
