"""Calls that act on a whole process, and what they do when a rank makes them."""

import atexit
import contextlib
import functools
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from .._patching import Patches, refusal
from .modules import is_users_frame


class _ThisRank(threading.local):
    #: None unless the thread is a rank's.
    exit_calls: list[functools.partial[Any]] | None = None


_this_rank = _ThisRank()
_register, _unregister, _set_handler = atexit.register, atexit.unregister, signal.signal


@contextlib.contextmanager
def as_process() -> Iterator[None]:
    """Around a rank's program. Unless that fails, what it gave `atexit` is called at the end."""
    calls: list[functools.partial[Any]] = []
    _this_rank.exit_calls = calls
    try:
        yield
    except SystemExit as request:
        if request.code not in (None, 0):
            raise
    while calls:
        calls.pop()()


def _register_for_rank(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    # A library is imported once for all, so it must outlive the rank that imported it.
    if _this_rank.exit_calls is None or not is_users_frame(sys._getframe(1)):
        return _register(function, *args, **kwargs)
    _this_rank.exit_calls.append(functools.partial(function, *args, **kwargs))
    return function


def _unregister_for_rank(function: Callable[..., Any], /) -> None:
    _unregister(function)
    if calls := _this_rank.exit_calls:
        calls[:] = [call for call in calls if call.func != function]


def _set_handler_unless_rank(number: int, handler: Any) -> Any:
    """Python lets only the main thread handle signals."""
    is_rank = _this_rank.exit_calls is not None
    return signal.getsignal(number) if is_rank else _set_handler(number, handler)


def replace_process_calls(patches: Patches) -> None:
    patches.set(atexit, "register", _register_for_rank)
    patches.set(atexit, "unregister", _unregister_for_rank)
    patches.set(signal, "signal", _set_handler_unless_rank)
    # Torch allows it once a process.
    patches.set(torch, "set_num_interop_threads", lambda _count: None)
    # Two profilers at once crash the process.
    no_profiler = refusal("torch's profiler", "ask for a trace of the predicted times")
    patches.set(torch.autograd.profiler.profile, "__init__", no_profiler)
    no_store = refusal("TCPStore", "call init_process_group without a store")
    patches.set(dist.TCPStore, "__init__", no_store)
    for name in ("spawn", "start_processes"):
        no_spawn = refusal(name, "pass the function to twinrank.torch.run")
        patches.set(torch.multiprocessing, name, no_spawn)
