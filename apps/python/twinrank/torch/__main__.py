"""`python -m twinrank.torch`, in place of torchrun."""

import argparse
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .._commands import Parser
from .._estimating import Estimate
from .._fixture import PRODUCER
from .._native import InputError
from ._job import Job, require_supported_torch
from ._processes.preload import ReadsRankError, module_file
from ._reports import NAME, report_of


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


def _launch(flags: argparse.Namespace) -> Estimate | None:
    script = module_file(flags.script, ["__main__"]) if flags.module else flags.script
    job = Job(
        flags.world,
        flags.cluster,
        flags.trace,
        flags.seed,
        flags.per_rank,
        script,
        flags.save_trace,
        pretends_gpu=flags.device == "cuda",
    )
    sys.argv = [flags.script, *flags.arguments]
    program = _program(flags)
    require_supported_torch()
    from ._interpreter import SharedInterpreter
    from ._processes.launch import ForkedRanks, why_processes_do_not_fit

    if not flags.threads:
        if (obstacle := why_processes_do_not_fit(job.world)) is None:
            return ForkedRanks(job, program).run(script, flags.preload)
        print(f"{NAME}: {obstacle}, so the ranks are threads.", file=sys.stderr)
    return SharedInterpreter(job, lambda _rank: program()).run().estimate


def main(words: Sequence[str]) -> int:
    try:
        estimate = _launch(_parser().parse_args(words))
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
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        report = report_of(error)
        sys.stdout.flush()
        print(report.text, file=sys.stderr)
        return report.status
    if estimate is not None:
        print(estimate)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
