"""What a user asks for and gets back. It imports torch only to launch."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .. import _native
from .._estimating import Estimate
from .._fixture import FilePath
from .._native import InputError, ResourceError
from .._parameters import whole_number
from .._tensors import import_torch

#: Each rank is a thread, and has a table of every other.
MOST_RANKS = 8192
TESTED_TORCH = "2.13"


def _require_tested_torch() -> None:
    torch = import_torch("running torch.distributed code")
    if torch.__version__.split(".")[:2] != TESTED_TORCH.split("."):
        raise ResourceError(
            f"simulated ranks use private parts of torch, and are tested only with {TESTED_TORCH}, "
            f"but this is {torch.__version__}; install torch {TESTED_TORCH}"
        )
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

    def _check_outputs(self, inputs: dict[str, FilePath | None]) -> None:
        named = (
            ("the trace", "timeline", self.timeline),
            ("the saved trace", "trace", self.save_trace),
        )
        outputs = [(name, kind, path) for name, kind, path in named if path is not None]
        _native.check_output_files(outputs, [(kind, path) for kind, path in inputs.items() if path])
        for _, _, path in outputs:
            _native.require_writable(path)

    def launch(
        self, program: Callable[[int], Any], function: Callable[..., Any] | None = None
    ) -> Results:
        """`function` is the user's, if `program` calls one. A script sets up its own group."""
        native = _native.HostedRun(self.world, self.seed, self.is_traced)
        _require_tested_torch()
        from ._world import World

        return World(self, native, function).run(program)
