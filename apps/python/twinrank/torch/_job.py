"""What a user asks for and gets back. It imports torch only to check its version."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._estimating import Estimate, estimate_of
from .._fixture import FilePath
from .._native import Fault, InputError, ResourceError
from .._parameters import whole_number
from .._tensors import import_torch
from ._named_ranks import named_ranks
from ._reports import printable
from ._simulator.every_rank import EveryRank
from ._simulator.recording import Recording
from ._simulator.representatives import Representatives
from ._simulator.scheduler import Scheduler

#: Each rank is at least a thread, and has a table of every other.
MOST_RANKS = 8192
#: Each rank that runs still makes every group of the world.
MOST_RANKS_WITHOUT_VALUES = 1 << 17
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


@dataclass
class WithoutValues:
    """The settings of `--no-values`."""

    #: They run, whether or not they differ from the others.
    ranks: Sequence[int] = ()
    skew: float = 0.0
    #: [ranks, experts], from a routing log.
    logged_counts: NDArray[np.int64] | None = None
    logged_top_k: int | None = None
    #: The user's own files, and the script's arguments, either of which may single out ranks.
    sources: list[Path] = field(default_factory=list)
    arguments: Sequence[str] = ()


@dataclass
class Capturing:
    """What each rank saves, in one of the runs of a comparison."""

    folder: Path
    steps: int | None
    #: Whether each tensor is also computed in float64.
    is_reference: bool = False
    flips_ties: bool = False
    #: Whether a `capture` block in the script says what to save.
    follows_blocks: bool = False


#: For each output, its kind of file, and what a message calls it.
_OUTPUTS = {
    "timeline": "the trace",
    "trace": "the saved trace",
    "summary": "the summary",
    "estimate_html": "the report",
}


def check_outputs(
    outputs: Sequence[tuple[str, str, Path]], inputs: Mapping[str, FilePath | None]
) -> None:
    """Refuses outputs that cannot be written, or that would replace an input or each other.

    An output is what a message calls it, its kind of file, and its path. Inputs are by kind.
    """
    _native.check_output_files(outputs, [(kind, path) for kind, path in inputs.items() if path])
    for _, _, path in outputs:
        _native.require_writable(path)


class Results(list[Any]):
    """What each rank returned."""

    #: The prediction, if the run had a cluster.
    estimate: Estimate | None = None


class Job:
    def __init__(
        self,
        world: int,
        inputs: dict[str, FilePath | None],
        outputs: dict[str, FilePath | None],
        seed: int,
        per_rank: Sequence[str],
        pretends_gpu: bool = False,
        hollow: WithoutValues | None = None,
    ) -> None:
        """`inputs` and `outputs` are by their kinds of file. The cluster may be a preset's name."""
        cluster, script = inputs["cluster"], inputs["script"]
        most_ranks = MOST_RANKS if hollow is None else MOST_RANKS_WITHOUT_VALUES
        self.world, self.hollow = whole_number("world", world, 1, most_ranks), hollow
        #: The optimizer steps after which the script is stopped.
        self.steps: int | None = None
        self.tokens_per_step = 0
        self.capturing: Capturing | None = None
        self.seed = whole_number("seed", seed, 0, 2**64 - 1)
        self.per_rank = frozenset([per_rank] if isinstance(per_rank, str) else per_rank)
        self.name = "PyTorch code" if script is None else printable(Path(script).name)
        # They are written after the run, and a rank may change the working directory.
        self._outputs = {kind: Path(x).absolute() for kind, x in outputs.items() if x is not None}
        if cluster is None and (priced := [kind for kind in self._outputs if kind != "trace"]):
            noun = _OUTPUTS[priced[0]].removeprefix("the ")
            raise InputError(f"a {noun} shows predicted times, so give a cluster too")
        check_outputs([(_OUTPUTS[kind], kind, x) for kind, x in self._outputs.items()], inputs)
        self.cluster = None if cluster is None else _native.load_cluster(os.fspath(cluster))
        self.is_traced = cluster is not None or bool(self._outputs) or hollow is not None
        #: The GPU to pretend, if any.
        self.gpu: _native.Gpu | None = None
        #: Without a cluster there is one node, as for `torchrun --nproc-per-node`.
        self.node_size = self.world
        if pretends_gpu:
            self.gpu = (self.cluster or _native.load_cluster(_DEFAULT_CLUSTER)).gpu
            self.node_size = self.cluster.gpus_per_node if self.cluster else self.world

    @property
    def most_processes(self) -> int:
        """That run at once. Those that a run without values chooses itself are few."""
        return self.world if self.hollow is None else len(self.hollow.ranks) + 1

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
        recording = Recording(self.world, self.name, self.tokens_per_step)
        scheduler = self._scheduler(recording)
        try:
            run_ranks(scheduler)
        except Fault:
            self._save(scheduler.trace)
            raise
        self._save(scheduler.trace)
        if scheduler.trace is None or self.cluster is None:
            # There is no report to say these in.
            if self.hollow is not None:
                for label, texts in (
                    ("assumed", recording.assumptions),
                    ("warning", recording.warnings),
                ):
                    for text in texts:
                        print(f"twinrank.torch: {label}: {text}", file=sys.stderr)
            return None
        report = _native.estimate(scheduler.trace, self.cluster, "timeline" in self._outputs)
        texts_by_kind = {
            "timeline": report.timeline,
            "summary": report.json,
            "estimate_html": report.html,
        }
        for kind in texts_by_kind.keys() & self._outputs.keys():
            _native.write_text(self._outputs[kind], texts_by_kind[kind]())
        return estimate_of(report)

    def _scheduler(self, recording: Recording) -> Scheduler:
        if self.hollow is None:
            return EveryRank(self.world, recording if self.is_traced else None)
        cluster = self.cluster or _native.load_cluster(_DEFAULT_CLUSTER)
        singled_out = named_ranks(self.hollow.sources, self.hollow.arguments)
        return Representatives(self.world, recording, cluster, self.hollow.ranks, singled_out)

    def _save(self, trace: _native.Trace | None) -> None:
        if trace is not None and "trace" in self._outputs:
            _native.write_trace(self._outputs["trace"], trace)
