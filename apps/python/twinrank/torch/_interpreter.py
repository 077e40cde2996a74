"""A run whose ranks are threads: sets up what torchrun would, and then puts everything back."""

import functools
import logging
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .._native import InputError
from ._distributed import Member, simulate_groups
from ._gpu import device
from ._host import Host, patch_torch_for
from ._isolation.globals import Globals
from ._isolation.loggers import Loggers
from ._isolation.modules import import_settings, users_namespaces
from ._isolation.process_calls import as_process, replace_process_calls
from ._isolation.settings import Setting, Switch, process_settings, variable
from ._isolation.torch_state import isolate_meshes_and_groups, torch_settings
from ._job import Job, Results
from ._patching import Patches
from ._private import awaited
from ._simulator.messages import Stopped
from ._simulator.scheduler import Scheduler
from ._threads import ThreadLink, Threads

#: A run changes torch for the whole process.
_only_run = threading.Lock()


class SharedInterpreter:
    def __init__(
        self, job: Job, program: Callable[[int], Any], function: Callable[..., Any] | None = None
    ) -> None:
        """`function` is the user's, if `program` calls one. A script sets up its own group."""
        self._job, self._program, self._function = job, program, function
        self._results = Results([None] * job.world)
        self._running: Host | None = None

    def run(self) -> Results:
        self._results.estimate = self._job.run(self._run_ranks)
        return self._results

    def _run_ranks(self, scheduler: Scheduler) -> None:
        if not _only_run.acquire(blocking=False):
            raise InputError("another simulated run is under way in this process; let it end first")
        with Patches() as patches:
            patches.callback(_only_run.release)
            switch = Switch(self._set_up(patches))
            patches.callback(switch.hand_back)
            Threads(scheduler, self._job.seed, functools.partial(self._run_rank, switch)).run()

    def _set_up(self, patches: Patches) -> list[Setting]:
        job, store, initialise = self._job, dist.HashStore(), dist.init_process_group
        simulate_groups(patches, self._current, lambda: store)
        isolate_meshes_and_groups(patches, lambda: self._current().rank.index)
        replace_process_calls(patches)
        patch_torch_for(job, patches)
        patches.set_variables(job.launcher_variables())
        patches.callback(torch.set_num_threads, torch.get_num_threads())
        modules = users_namespaces(self._function, job.per_rank)
        loggers = Loggers(modules)
        patches.set(logging, "getLogger", loggers.get_logger)
        earlier = Globals(self._function, modules, {id(initialise): dist.init_process_group})
        return [
            *process_settings(),
            *(variable(name, self._rank_variable(name)) for name in job.rank_variables(0)),
            *torch_settings(),
            Setting(earlier.read, earlier.write, earlier.first),
            *import_settings(job.per_rank),
            *loggers.settings(),
        ]

    def _rank_variable(self, name: str) -> Callable[[int], str]:
        return lambda rank: self._job.rank_variables(rank)[name]

    def _current(self) -> Member:
        if self._running is None:
            raise InputError("a simulated run is under way in this process; let it end first")
        return self._running.member

    def _run_rank(self, switch: Switch, index: int, link: ThreadLink) -> None:
        def take_turn() -> None:
            switch.hand_to(index)
            self._running = host
            if host.gpu is not None:
                device.make_current(host.gpu)

        gpu = device.Gpu(self._job.gpu, self._job.node_size) if self._job.gpu else None
        host = Host(self._job, index, link, gpu)
        link.on_resuming = take_turn
        try:
            take_turn()
            self._results[index] = awaited(host.run(functools.partial(self._run_program, host)))
        except BaseException:
            if host.rank.was_stopped:
                raise Stopped from None
            raise
        finally:
            self._running = None
            host.rank.end()
            if dist.is_initialized() and not switch.is_handed_back:
                dist.destroy_process_group()

    def _run_program(self, host: Host) -> Any:
        if self._function is not None:
            dist.init_process_group("gloo")
            host.member.has_given_group = True
        with as_process():
            return self._program(host.rank.index)
