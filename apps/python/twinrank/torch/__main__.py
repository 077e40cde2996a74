"""`python -m twinrank.torch`, in place of torchrun."""

import argparse
import os
import re
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from .. import _native
from .._commands import Parser
from .._estimating import Estimate
from .._fixture import PRODUCER
from .._native import InputError, ResourceError
from .._parameters import whole_number
from .._planning import count_from
from ._job import Capturing, Job, WithoutValues, require_supported_torch
from ._processes.preload import ReadsRankError, module_file
from ._reports import NAME, report_of

_MOST_SKEW = 10


def _parser() -> Parser:
    parser = Parser(
        prog=f"python -m {NAME}",
        description="Run a torch.distributed script on simulated ranks, in place of torchrun.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    ranks = ("-n", "--nproc-per-node", "--nproc_per_node")
    add(*ranks, dest="world", metavar="N", type=int, required=True, help="how many ranks")
    add("--cluster", metavar="NAME", help="predict the time on this preset or TOML file")
    add("--trace", metavar="F.json", help="write the predicted timeline, for Perfetto")
    add("--save-trace", metavar="T", help="save the unpriced trace, for `twinrank estimate T`")
    add("--summary", metavar="S.json", help="write the prediction as JSON")
    add("-o", "--output", metavar="R.html", help="write the prediction or the verdict as a page")
    add("--steps", metavar="N", type=int, help="stop the script after N optimizer steps")
    add("--tokens-per-step", metavar="N", help="of all ranks, such as 4M, to report tokens/s")
    add("--no-values", action="store_true", help="run at real sizes, computing only small tensors")
    add("--ranks", metavar="LIST", help="with --no-values: also run these, as in 3,8-11, or `all`")
    add("--skew", metavar="S", type=float, help="with --no-values: the skew of experts' loads")
    add("--routing", metavar="LOG.csv", help="with --no-values: routers choose as in this log")
    add("--compare-with", metavar="M|FOLDER", help="judge against M ranks, or judge a real job")
    add("--reference-args", metavar="WORDS", help="more of the script's arguments, for the M ranks")
    add("--placement", metavar="NAME=P", action="append", default=[], help="as in '*.fc2=Partial'")
    add("--json", metavar="F.json", help="with --compare-with: write the verdict as JSON")
    add("--junit", metavar="F.xml", help="with --compare-with: write the verdict for CI")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="with cpu, no GPU is pretended")
    add(
        "--stand-ins",
        metavar="F.py",
        help="a file of PyTorch stand-ins for kernels that cannot run",
    )
    add("--threads", action="store_true", help="run the ranks as threads, and not as processes")
    add("--seed", metavar="N", type=int, default=0, help="decides the order of the threads' turns")
    for flag, name, meaning in (
        ("--per-rank", "PACKAGE", "an installed package that each rank must import for itself"),
        ("--preload", "MODULE", "a further module to import once, before the ranks are forked"),
    ):
        add(flag, metavar=name, action="append", default=[], help=meaning)
    add("--standalone", action="store_true", help="as for torchrun; it is always so")
    add("--nnodes", type=int, choices=[1], help="as for torchrun; give every rank with -n")
    for name in ("master-addr", "master-port", "rdzv-backend", "rdzv-endpoint", "rdzv-id"):
        add(f"--{name}", f"--{name.replace('-', '_')}", help=argparse.SUPPRESS)
    add("-m", "--module", action="store_true", help="SCRIPT is a module's name")
    add("--version", action="version", version=PRODUCER)
    add("script", metavar="SCRIPT", help="the Python file that each rank runs")
    add("arguments", metavar="...", nargs=argparse.REMAINDER, help="the script's arguments")
    return parser


def _python_file(name: str, remedy: str) -> Path:
    # As in a process of its own, `__file__` is absolute.
    path = Path(name).absolute()
    if not path.is_file():
        raise InputError(f"{name}: there is no such file; {remedy}")
    return path


def _program(flags: argparse.Namespace) -> Callable[[], None]:
    """What each rank runs."""
    stand_ins = flags.stand_ins and _python_file(flags.stand_ins, "name a Python file")
    path = None if flags.module else _python_file(flags.script, "name a Python script, or add -m")
    if path is not None:
        sys.path[0] = str(path.resolve().parent)

    def run() -> None:
        if stand_ins:
            runpy.run_path(str(stand_ins))
        if path is None:
            runpy.run_module(flags.script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(str(path), run_name="__main__")

    return run


def _listed_ranks(text: str, world: int) -> Sequence[int]:
    if text == "all":
        return range(world)
    ranks: list[int] = []
    for item in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*", item)
        if not found or not int(found[1]) <= int(found[2] or found[1]) < world:
            raise InputError(
                f"--ranks has {item!r:.40}; "
                f"give `all`, or ranks from 0 to {world - 1}, as in 3,8-11"
            )
        ranks += range(int(found[1]), int(found[2] or found[1]) + 1)
    return sorted(set(ranks))


def _without_values(flags: argparse.Namespace) -> WithoutValues | None:
    if not flags.no_values:
        for name in ("ranks", "skew", "routing"):
            if getattr(flags, name) is not None:
                raise InputError(f"--{name} is for a run without values; add --no-values")
        return None
    if flags.threads or flags.device == "cpu":
        raise InputError("--no-values needs processes and a GPU; leave out --threads and --device")
    if flags.skew is not None and flags.routing is not None:
        raise InputError("--routing and --skew both give the routing; leave one out")
    if not 0 <= (skew := flags.skew or 0.0) <= _MOST_SKEW:
        raise InputError(f"--skew is {skew:g}; give a number from 0 to {_MOST_SKEW}")
    ranks = () if flags.ranks is None else _listed_ranks(flags.ranks, flags.world)
    settings = WithoutValues(ranks, skew, arguments=flags.arguments)
    if flags.routing is not None:
        counts, settings.logged_top_k = _native.read_routing(flags.routing)
        settings.logged_counts = counts.data.view(np.int64).reshape(counts.shape)
    return settings


def _job(flags: argparse.Namespace, script: str | None) -> Job:
    inputs = {"cluster": flags.cluster, "script": script, "routing_log": flags.routing}
    outputs = {
        "timeline": flags.trace,
        "trace": flags.save_trace,
        "summary": flags.summary,
        "estimate_html": flags.output,
    }
    pretends_gpu, hollow = flags.device == "cuda", _without_values(flags)
    job = Job(flags.world, inputs, outputs, flags.seed, flags.per_rank, pretends_gpu, hollow)
    if flags.steps is not None:
        job.steps = whole_number("--steps", flags.steps, 1)
    if flags.tokens_per_step is not None:
        job.tokens_per_step = count_from("--tokens-per-step", flags.tokens_per_step)
    return job


def _script_file(flags: argparse.Namespace) -> str | None:
    return module_file(flags.script, ["__main__"]) if flags.module else flags.script


def _launch(flags: argparse.Namespace, capturing: Capturing | None) -> Estimate | None:
    script = _script_file(flags)
    job = _job(flags, script)
    job.capturing = capturing
    sys.argv = [flags.script, *flags.arguments]
    program = _program(flags)
    require_supported_torch()
    from ._interpreter import SharedInterpreter
    from ._processes.launch import ForkedRanks, why_processes_do_not_fit

    if not flags.threads:
        if (obstacle := why_processes_do_not_fit(job.most_processes)) is None:
            return ForkedRanks(job, program).run(script, flags.preload)
        if job.hollow is not None:
            raise ResourceError(f"{obstacle}; name fewer ranks with --ranks")
        print(f"{NAME}: {obstacle}, so the ranks are threads.", file=sys.stderr)
    return SharedInterpreter(job, lambda _rank: program()).run().estimate


def _run(flags: argparse.Namespace) -> int:
    for name in ("reference-args", "placement", "json", "junit"):
        if getattr(flags, name.replace("-", "_")):
            raise InputError(f"--{name} is for a comparison; add --compare-with")
    if (estimate := _launch(flags, None)) is not None:
        print(estimate)
    return 0


def _compare(flags: argparse.Namespace) -> int:
    def launch(world: int, capturing: Capturing) -> int:
        own = argparse.Namespace(**vars(flags) | {"world": world, "steps": None, "output": None})
        if capturing.is_reference:
            own.arguments = [*flags.arguments, *(flags.reference_args or "").split()]
        try:
            _launch(own, capturing)
        except ReadsRankError as error:
            raise InputError(
                f"{error.package} reads its rank on import; add --per-rank {error.package}"
            ) from None
        return 0

    require_supported_torch()
    from ._comparing.command import compare

    return compare(flags, _script_file(flags), lambda *args: _reporting(lambda: launch(*args)))


def _report(error: BaseException) -> int:
    report = report_of(error)
    sys.stdout.flush()
    print(report.text, file=sys.stderr)
    return report.status


def _reporting(action: Callable[[], int]) -> int:
    try:
        return action()
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        return _report(error)


def _command(flags: argparse.Namespace, words: Sequence[str]) -> int:
    try:
        return _run(flags) if flags.compare_with is None else _compare(flags)
    except ReadsRankError as error:
        # An import cannot be undone, so the command starts again without it.
        print(
            f"{NAME}: {error.package} reads its rank when it is imported, so each rank imports it.",
            file=sys.stderr,
            flush=True,
        )
        options = sys.orig_argv[1 : sys.orig_argv.index("-m")] if "-m" in sys.orig_argv else []
        again = [*options, "-m", NAME, "--per-rank", error.package, *words]
        os.execv(sys.executable, [sys.executable, *again])


def main(words: Sequence[str]) -> int:
    try:
        flags = _parser().parse_args(words)
    except InputError as error:
        return _report(error)
    return _reporting(lambda: _command(flags, words))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
