"""Runs a program as one rank, whether on a thread or in a process."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ._distributed import Member
from ._fusion import pricing
from ._gpu import device, operators, placement
from ._job import Job
from ._rank import Rank
from ._simulator.messages import Link
from ._streams import Streams


def add_note(error: BaseException, note: str) -> None:
    """As its method does, which Python 3.10 lacks."""
    vars(error).setdefault("__notes__", []).append(note)


class Host:
    def __init__(self, job: Job, index: int, link: Link, gpu: device.Gpu | None) -> None:
        self.gpu = gpu
        self.rank = Rank(index, job.world, link, job.is_traced, gpu.streams if gpu else Streams())
        self.member = Member(self.rank, placement.are_on_gpu if gpu else None)

    def run(self, program: Callable[[], Any]) -> Any:
        # As torchrun does. OpenMP keeps the count by thread, and would give each rank a pool.
        torch.set_num_threads(1)
        try:
            with self._observed():
                result = program()
            self.rank.finish_calls()
        except BaseException as error:
            add_note(error, f"Raised on rank {self.rank.index} of {self.rank.world_size}.")
            raise
        return result

    @contextlib.contextmanager
    def _observed(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if (recorder := self.rank.recorder) is not None:
                pricing.open_region = recorder.region
                stack.enter_context(recorder)
            if self.gpu is not None:
                self.rank.watcher.run = operators.run
                self.gpu.attach(self.rank)
                stack.enter_context(placement.device_mode())
            yield
