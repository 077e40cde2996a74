"""Runs a program as one rank, whether on a thread or in a process."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ._comparing.initialisation import draw_whole_dtensors
from ._comparing.saving import whole_program
from ._distributed import Member
from ._fusion import pricing
from ._gpu import device, operators, placement, pretence
from ._hollow.operators import HollowOperators
from ._hollow.routing import Routing
from ._job import Job
from ._patching import Patches
from ._rank import Rank
from ._simulator.messages import Link
from ._streams import Streams
from ._tracing.uses import follow_modules
from ._watcher import Runner


def add_note(error: BaseException, note: str) -> None:
    """As its method does, which Python 3.10 lacks."""
    vars(error).setdefault("__notes__", []).append(note)


def patch_torch_for(job: Job, patches: Patches) -> None:
    """What the job needs besides simulated groups, whether its ranks are threads or processes."""
    if job.is_traced:
        follow_modules(patches)
    if job.capturing is not None:
        draw_whole_dtensors(patches)
    if job.gpu is not None:
        pretence.install(patches, job)


class Host:
    def __init__(self, job: Job, index: int, link: Link, gpu: device.Gpu | None) -> None:
        self.gpu = gpu
        self.rank = Rank(job, index, link, gpu.streams if gpu else Streams())
        self.member = Member(self.rank, placement.are_on_gpu if gpu else None, job.steps)
        self._hollow, self._capturing = job.hollow, job.capturing

    def run(self, program: Callable[[], Any]) -> Any:
        # As torchrun does. OpenMP keeps the count by thread, and would give each rank a pool.
        torch.set_num_threads(1)
        try:
            with self._observed():
                result = program()
            self.rank.finish_calls()
        except BaseException as error:
            add_note(error, f"Raised on rank {self.rank.index} of {self.rank.world_size}.")
            for warning in self.rank.recorder.warnings if self.rank.recorder else ():
                add_note(error, f"Before that, {warning}.")
            raise
        return result

    @contextlib.contextmanager
    def _observed(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if (recorder := self.rank.recorder) is not None:
                pricing.recorder = recorder
                self.rank.streams.observe(recorder)
                self.rank.start_watching()
            rank, shadows = self.rank, self.rank.shadows
            if self.gpu is not None:
                compute: Runner = operators.compute
                if shadows is not None:
                    compute = functools.partial(shadows.run, compute)
                if self._hollow is not None:
                    routing = Routing(self._hollow, self.rank.index)
                    compute = HollowOperators(compute, self.rank, routing).run
                self.rank.watcher.run = functools.partial(operators.run, compute)
                self.rank.watcher.find_body = operators.find_body
                self.gpu.attach(self.rank)
                stack.enter_context(placement.device_mode())
            elif shadows is not None:
                rank.watcher.run = functools.partial(shadows.run, rank.watcher.run)
            if shadows is not None:
                rank.start_watching()
            if (settings := self._capturing) is not None:
                stack.enter_context(whole_program(settings, rank.index, rank.world_size, shadows))
            yield
