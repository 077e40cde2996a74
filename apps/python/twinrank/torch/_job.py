"""What a user asks for and gets back. It imports torch only to check its version."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .. import _native
from .._estimating import Estimate, estimate_trace
from .._fixture import FilePath
from .._native import Fault, InputError, ResourceError
from .._parameters import whole_number
from .._tensors import import_torch
from ._simulator.scheduler import Scheduler

#: Each rank is at least a thread, and has a table of every other.
MOST_RANKS = 8192
#: pyproject.toml and .ci/slow-checks name these too.
OLDEST_TORCH, NEWEST_TORCH = (2, 12), (2, 16)
#: Its GPU is the one that is pretended, if the job has no cluster.
_DEFAULT_CLUSTER = "dgx-h100"


def require_supported_torch() -> None:
    torch = import_torch("running torch.distributed code")
    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    tested = "{}.{} to {}.{}".format(*OLDEST_TORCH, *NEWEST_TORCH)
    problem = (
        f"simulated ranks use private parts of torch, and are tested with {tested}, "
        f"but this is {torch.__version__}"
    )
    if version < OLDEST_TORCH:
        raise ResourceError(f"{problem}; install a newer torch")
    if version > NEWEST_TORCH:
        print(f"twinrank.torch: warning: {problem}. It may not work.", file=sys.stderr)
    if not torch.distributed.is_available():
        raise ResourceError("this torch was built without torch.distributed; install one with it")


def _absolute(path: FilePath | None) -> Path | None:
    """Outputs are written after the run, and a rank may change the working directory."""
    return None if path is None else Path(path).absolute()


class Results(list[Any]):
    """What each rank returned."""

    #: The prediction, if the run had a cluster.
    estimate: Estimate | None = None


class Job:
    def __init__(
        self,
        world: int,
        cluster: FilePath | None,
        timeline: FilePath | None,
        seed: int,
        per_rank: Sequence[str],
        script: FilePath | None,
        save_trace: FilePath | None,
        pretends_gpu: bool = False,
    ) -> None:
        self.world = whole_number("world", world, 1, MOST_RANKS)
        self.seed = whole_number("seed", seed, 0, 2**64 - 1)
        self.per_rank = frozenset([per_rank] if isinstance(per_rank, str) else per_rank)
        self.name = (
            "PyTorch code"
            if script is None
            else Path(script).name.encode(errors="backslashreplace").decode()
        )
        self.timeline, self.save_trace = _absolute(timeline), _absolute(save_trace)
        if timeline is not None and cluster is None:
            raise InputError("a trace shows predicted times, so give a cluster too")
        self._check_outputs({"cluster": cluster, "script": script})
        self.cluster = None if cluster is None else _native.load_cluster(os.fspath(cluster))
        self.is_traced = cluster is not None or save_trace is not None
        #: The GPU to pretend, if any.
        self.gpu: _native.Gpu | None = None
        #: Without a cluster there is one node, as for `torchrun --nproc-per-node`.
        self.node_size = self.world
        if pretends_gpu:
            self.gpu = (self.cluster or _native.load_cluster(_DEFAULT_CLUSTER)).gpu
            self.node_size = self.cluster.gpus_per_node if self.cluster else self.world

    def launcher_variables(self) -> dict[str, str]:
        """The environment variables of torchrun that are the same on every rank."""
        return {
            "WORLD_SIZE": str(self.world),
            "GROUP_WORLD_SIZE": str(-(-self.world // self.node_size)),
            "MASTER_ADDR": os.environ.get("MASTER_ADDR", "localhost"),
            "MASTER_PORT": os.environ.get("MASTER_PORT", "29500"),
        }

    def rank_variables(self, rank: int) -> dict[str, str]:
        node, local_rank = divmod(rank, self.node_size)
        return {
            "RANK": str(rank),
            "LOCAL_RANK": str(local_rank),
            "GROUP_RANK": str(node),
            "LOCAL_WORLD_SIZE": str(min(self.node_size, self.world - node * self.node_size)),
        }

    def run(self, run_ranks: Callable[[Scheduler], None]) -> Estimate | None:
        """Writes the outputs that were asked for, after `run_ranks` has run the scheduler."""
        scheduler = Scheduler(self.world, self.is_traced)
        try:
            run_ranks(scheduler)
        except Fault:
            if self.save_trace is not None and scheduler.has_fault_in_trace:
                _native.write_trace(self.save_trace, scheduler.finish_trace(self.name))
            raise
        if not self.is_traced:
            return None
        trace = scheduler.finish_trace(self.name)
        if self.save_trace is not None:
            _native.write_trace(self.save_trace, trace)
        return None if self.cluster is None else estimate_trace(trace, self.cluster, self.timeline)

    def _check_outputs(self, inputs: dict[str, FilePath | None]) -> None:
        named = (
            ("the trace", "timeline", self.timeline),
            ("the saved trace", "trace", self.save_trace),
        )
        outputs = [(name, kind, path) for name, kind, path in named if path is not None]
        _native.check_output_files(outputs, [(kind, path) for kind, path in inputs.items() if path])
        for _, _, path in outputs:
            _native.require_writable(path)
