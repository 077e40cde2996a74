"""A run whose ranks are processes: sets up what torchrun would, and forks."""

import contextlib
import os
import resource
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from ..._estimating import Estimate
from ..._native import InputError
from .._distributed import Member, simulate_groups
from .._gpu import device
from .._gpu.placement import device_mode
from .._hollow import memory, reads
from .._host import Host, patch_torch_for
from .._job import Job
from .._patching import Patches
from .._private import DispatchMode
from .child import ProcessLink, live
from .parent import Processes
from .preload import preload
from .wire import Wire

#: A rank's socket, its shared memory and that memory's mapping, and its two outputs.
_FILES_PER_RANK = 5
_SPARE_FILES = 256
#: A little more than a rank of a tiny model takes, with its page tables.
_BYTES_PER_RANK = 24 << 20


def why_processes_do_not_fit(world: int) -> str | None:
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if world * _BYTES_PER_RANK > memory_bytes:
        return f"{world} processes would not fit in {memory_bytes / 2**30:.0f} GiB of memory"
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= most_files < world * _FILES_PER_RANK + _SPARE_FILES:
        return f"{world} processes would need more than the {most_files} open files of ulimit -Hn"
    return None


def _warm_up() -> None:
    """What torch imports and caches on its first step is then shared, and not made by each rank."""
    if "torch._dynamo" in sys.modules:
        weight = torch.zeros(1, requires_grad=True)
        weight.grad = torch.zeros(1)
        with DispatchMode():
            torch.optim.AdamW([weight]).step()


class ForkedRanks:
    def __init__(self, job: Job, program: Callable[[], None]) -> None:
        self._job, self._program = job, program
        self._host: Host | None = None

    def run(self, script: str | None, preloaded: Sequence[str]) -> Estimate | None:
        job = self._job
        files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        needed = job.most_processes * _FILES_PER_RANK + _SPARE_FILES
        needed = needed if job.hollow is None else most_files
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, needed), most_files))
        with Patches() as patches:
            store = Path(patches.enter_context(tempfile.TemporaryDirectory())) / "store"
            if job.hollow is not None:
                memory.install(patches)
                reads.install(patches)
            simulate_groups(patches, self._current, lambda: dist.FileStore(str(store)))
            for name in ("spawn", "start_processes"):
                patches.set(torch.multiprocessing, name, self._continue_as_spawned)
            patch_torch_for(job, patches)
            patches.set_variables(job.launcher_variables() | {"TORCHELASTIC_RUN_ID": "none"})
            # A pool of threads would not survive the fork.
            patches.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            with device_mode() if job.gpu else contextlib.nullcontext():
                variables = "RANK", "LOCAL_RANK", "GROUP_RANK"
                sources = preload(script, preloaded, job.per_rank, variables)
            if job.hollow is not None:
                job.hollow.sources = sources
            _warm_up()
            return job.run(lambda scheduler: Processes(scheduler, self._live).run())

    def _current(self) -> Member:
        if self._host is None:
            raise InputError("torch.distributed was used before the ranks were started")
        return self._host.member

    def _live(self, rank: int, wire: Wire) -> NoReturn:
        os.environ.update(self._job.rank_variables(rank))
        link = ProcessLink(wire)
        # Packages that were imported before the fork may have made streams on this GPU.
        self._host = Host(self._job, rank, link, device.current() if self._job.gpu else None)
        live(self._host, link, self._program)

    def _continue_as_spawned(
        self, fn: Callable[..., Any], args: Sequence[Any] = (), nprocs: int = 1, *_: Any, **_kw: Any
    ) -> None:
        """Every rank runs the script, so each stands for one process that it would spawn."""
        if nprocs != self._job.node_size:
            raise InputError(
                f"the script spawns {nprocs} processes, but a node has {self._job.node_size} "
                f"ranks; pass -n {nprocs}"
            )
        fn(self._current().rank.index % nprocs, *args)
