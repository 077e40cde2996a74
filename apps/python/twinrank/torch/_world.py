"""One run: sets up what torchrun would, runs the ranks, and puts everything back."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .._estimating import estimate_trace
from .._native import Fault, HostedRank, HostedRun, InputError, Stopped, Trace, write_trace
from . import _private
from ._fusion import pricing
from ._globals import Globals, Namespace
from ._group import SimulatedGroup
from ._job import Job, Results
from ._loggers import Loggers
from ._modules import import_settings, users_namespaces
from ._process import as_process, process_calls_replaced
from ._rank import Rank
from ._recorder import Recorder
from ._settings import Setting, Switch, environment, patched, process_settings
from ._threads import Threads, add_note

#: A run changes torch for the whole process.
_only_run = threading.Lock()


class _Host:
    def __init__(self, index: int, world_size: int, rank: Rank) -> None:
        self.index, self.world_size, self.rank = index, world_size, rank
        self.thread = threading.current_thread()
        #: Whether the default group is one that was made for it, and that it may make again.
        self.has_given_group = False

    def make_group(self, members: Sequence[int], name: str, description: str) -> SimulatedGroup:
        self.rank.begin_call("new_group")
        return SimulatedGroup(self.rank, members.index(self.index), members, name, description)


def _launcher_variables(world_size: int) -> dict[str, str]:
    return {
        "WORLD_SIZE": str(world_size),
        "LOCAL_WORLD_SIZE": str(world_size),
        "GROUP_RANK": "0",
        "MASTER_ADDR": os.environ.get("MASTER_ADDR", "localhost"),
        "MASTER_PORT": os.environ.get("MASTER_PORT", "29500"),
    }


class World:
    def __init__(self, job: Job, native: HostedRun, function: Callable[..., Any] | None) -> None:
        self._job, self._native, self._function = job, native, function
        self._results = Results([None] * job.world)
        self._recorders: list[Recorder] = []
        self._running: _Host | None = None
        self._has_rank_failed = False
        self._init_process_group = dist.init_process_group

    def run(self, program: Callable[[int], Any]) -> Results:
        try:
            self._run_ranks(program)
        except Fault:
            # A deadlock or a mismatch is in the trace, but a rank's own exception is not.
            if self._job.save_trace is not None and not self._has_rank_failed:
                write_trace(self._job.save_trace, self._finish_trace())
            raise
        if not self._job.is_traced:
            return self._results
        trace = self._finish_trace()
        if self._job.save_trace is not None:
            write_trace(self._job.save_trace, trace)
        if self._job.cluster is not None:
            self._results.estimate = estimate_trace(trace, self._job.cluster, self._job.timeline)
        return self._results

    def _run_ranks(self, program: Callable[[int], Any]) -> None:
        with self._in_force() as switch:

            def body(index: int, native: HostedRank) -> None:
                self._run_rank(index, native, switch, program)

            threads = Threads(self._native, self._job.world, body)
            threads.run(lambda: self._running.thread if self._running else None)

    @contextlib.contextmanager
    def _in_force(self) -> Iterator[Switch]:
        if not _only_run.acquire(blocking=False):
            raise InputError("another simulated run is under way in this process; let it end first")
        with contextlib.ExitStack() as stack:
            stack.callback(_only_run.release)
            stack.enter_context(_private.redirected(self._current))
            stack.enter_context(process_calls_replaced())
            stack.enter_context(patched(dist, "init_process_group", self._initialise))
            stack.enter_context(environment(_launcher_variables(self._job.world)))
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            modules = users_namespaces(self._function, self._job.per_rank)
            loggers = Loggers(modules)
            stack.enter_context(patched(logging, "getLogger", loggers.get_logger))
            switch = Switch(self._settings(modules, loggers))
            stack.callback(switch.hand_back)
            yield switch

    def _settings(self, modules: Sequence[Namespace], loggers: Loggers) -> list[Setting]:
        aliases = {id(self._init_process_group): dist.init_process_group}
        earlier = Globals(self._function, modules, aliases)
        return [
            *process_settings(),
            *_private.settings(),
            Setting(earlier.read, earlier.write, earlier.first),
            *import_settings(self._job.per_rank),
            *loggers.settings(),
        ]

    def _current(self) -> _Host:
        if self._running is None:
            raise InputError("a simulated run is under way in this process; let it end first")
        return self._running

    def _initialise(self, *args: Any, **kwargs: Any) -> None:
        """A function written for mp.spawn sets up the group that it has already been given."""
        host = self._running
        if host is not None:
            host.rank.begin_call("init_process_group")
        if host is not None and host.has_given_group:
            host.has_given_group = False
            if dist.is_initialized():
                dist.destroy_process_group()
        self._init_process_group(*args, **kwargs)

    def _run_rank(
        self, index: int, native: HostedRank, switch: Switch, program: Callable[[int], Any]
    ) -> None:
        def take_turn() -> None:
            switch.hand_to(index)
            self._running = host

        recorder = Recorder(native) if self._job.is_traced else None
        host = _Host(index, self._job.world, Rank(native, recorder, take_turn))
        try:
            take_turn()
            self._results[index] = self._run_program(host, recorder, program)
        except BaseException as error:
            if host.rank.was_stopped or isinstance(error, Stopped):
                raise Stopped from None
            self._has_rank_failed = True
            add_note(error, f"Raised on rank {index} of {self._job.world}.")
            raise
        finally:
            self._running = None
            host.rank.end()
            if dist.is_initialized() and not switch.is_handed_back:
                dist.destroy_process_group()

    def _run_program(
        self, host: _Host, recorder: Recorder | None, program: Callable[[int], Any]
    ) -> Any:
        # As torchrun does. OpenMP keeps the count by thread, and would give each rank a pool.
        torch.set_num_threads(1)
        if self._function is not None:
            self._init_process_group("gloo")
            host.has_given_group = True
        if recorder is not None:
            self._recorders.append(recorder)
            pricing.open_region = recorder.region
        result = None
        with recorder or contextlib.nullcontext(), as_process():
            result = program(host.index)
        host.rank.finish_calls()
        return _private.awaited(result)

    def _finish_trace(self) -> Trace:
        unfused = max(recorder.unfused_operations for recorder in self._recorders)
        warning = (
            f"twinrank priced unfused code: each of up to {unfused:,} operations a rank is a "
            "kernel of its own. Mark what production fuses with twinrank.torch.fused()"
        )
        return self._native.finish_trace(self._job.name, [warning] if unfused else [])
