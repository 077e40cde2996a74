"""What a user asks for and gets back. It imports torch only to launch."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from .. import _native
from .._computing import Estimate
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


class Results(list[Any]):
    """What each rank returned."""

    #: The prediction, if the run had a cluster.
    estimate: Estimate | None = None


class Job:
    def __init__(
        self,
        world: int,
        cluster: FilePath | None,
        trace: FilePath | None,
        seed: int,
        per_rank: Sequence[str],
        script: FilePath | None,
    ) -> None:
        self.world = whole_number("world", world, 1, MOST_RANKS)
        self.cluster = None if cluster is None else os.fspath(cluster)
        # A rank may change the working directory.
        self.trace = None if trace is None else os.path.abspath(trace)  # noqa: PTH100
        self.seed = whole_number("seed", seed, 0, 2**64 - 1)
        self.per_rank = frozenset([per_rank] if isinstance(per_rank, str) else per_rank)
        if self.trace is not None:
            if cluster is None:
                raise InputError("a trace shows predicted times, so give a cluster too")
            named = (("cluster", cluster), ("script", script))
            inputs = [(kind, path) for kind, path in named if path is not None]
            _native.check_output_file("the trace", "timeline", self.trace, inputs)
            _native.require_writable(self.trace)

    def launch(
        self, program: Callable[[int], Any], function: Callable[..., Any] | None = None
    ) -> Results:
        """`function` is the user's, if `program` calls one. A script sets up its own group."""
        native = _native.HostedRun(self.world, self.seed, self.cluster)
        _require_tested_torch()
        from ._world import World

        return World(self, native, function).run(program)
