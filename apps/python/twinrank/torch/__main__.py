"""`python -m twinrank.torch`, in place of torchrun."""

import argparse
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from .._commands import Parser, exit_status_for
from .._fixture import PRODUCER
from .._native import Error, InputError
from ._job import Job

_NAME = "twinrank.torch"
_INTERRUPTED = 130


def _parser() -> Parser:
    parser = Parser(
        prog=f"python -m {_NAME}",
        description="Run a torch.distributed script on simulated ranks, in place of torchrun.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    ranks = ("-n", "--nproc-per-node", "--nproc_per_node")
    add(*ranks, dest="world", metavar="N", type=int, required=True, help="how many ranks")
    add("--cluster", metavar="NAME", help="predict the time on this preset or TOML file")
    add("--trace", metavar="F.json", help="write the predicted timeline, for Perfetto")
    add("--save-trace", metavar="T", help="save the unpriced trace, for `twinrank estimate T`")
    add("--seed", metavar="N", type=int, default=0, help="decides the order of the ranks' turns")
    add(
        "--per-rank",
        metavar="PACKAGE",
        action="append",
        default=[],
        help="an installed package whose globals the ranks must not share",
    )
    add("--standalone", action="store_true", help="as for torchrun; it is always so")
    add("--nnodes", type=int, choices=[1], help="as for torchrun; give every rank with -n")
    for name in ("master-addr", "master-port", "rdzv-backend", "rdzv-endpoint", "rdzv-id"):
        add(f"--{name}", f"--{name.replace('-', '_')}", help=argparse.SUPPRESS)
    add("-m", "--module", action="store_true", help="SCRIPT is a module's name")
    add("--version", action="version", version=PRODUCER)
    add("script", metavar="SCRIPT", help="the Python file that each rank runs")
    add("arguments", metavar="...", nargs=argparse.REMAINDER, help="the script's arguments")
    return parser


def _program(script: str, is_module: bool) -> Callable[[int], None]:
    def run_module(_rank: int) -> None:
        runpy.run_module(script, run_name="__main__", alter_sys=True)

    def run_file(_rank: int) -> None:
        runpy.run_path(str(path), run_name="__main__")

    if is_module:
        return run_module
    # As in a process of its own, `__file__` is absolute.
    path = Path(script).absolute()
    if not path.is_file():
        raise InputError(f"{script}: there is no such file; name a Python script, or add -m")
    sys.path[0] = str(path.resolve().parent)
    return run_file


def _module_file(name: str) -> str | None:
    """The file that `python -m name` runs, found without importing the module's packages."""
    folders = None
    for part in (*name.split("."), "__main__"):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        if spec.submodule_search_locations is None:
            return spec.origin
        folders = list(spec.submodule_search_locations)
    return None


def _print_traceback(error: BaseException) -> None:
    """From the script's first frame on."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_name != "<module>":
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def _report(error: BaseException) -> int:
    notes = getattr(error, "__notes__", [])
    if isinstance(error, SystemExit):
        print(f"{_NAME}: the script exited with {error.code!r}.", *notes, file=sys.stderr)
    elif notes or not isinstance(error, Error):
        _print_traceback(error)
    else:
        print(f"{_NAME}: {error}", file=sys.stderr)
        return exit_status_for(error)
    return 1


def main(words: Sequence[str]) -> int:
    try:
        flags = _parser().parse_args(words)
    except InputError as error:
        return _report(error)
    try:
        script = _module_file(flags.script) if flags.module else flags.script
        job = Job(
            flags.world,
            flags.cluster,
            flags.trace,
            flags.seed,
            flags.per_rank,
            script,
            flags.save_trace,
        )
        sys.argv = [flags.script, *flags.arguments]
        estimate = job.launch(_program(flags.script, flags.module)).estimate
    except KeyboardInterrupt as error:
        print(f"{_NAME}: interrupted.", *getattr(error, "__notes__", []), file=sys.stderr)
        return _INTERRUPTED
    except (Exception, SystemExit) as error:
        return _report(error)
    if estimate is not None:
        print(estimate)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
