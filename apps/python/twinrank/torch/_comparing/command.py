"""`--compare-with`: runs the script once for each world, and writes the reports."""

import argparse
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from ..._native import InputError
from .._job import Capturing, check_outputs
from .._reports import NAME, RankError, Report, printable
from .worlds import compare_worlds

#: Runs the script on so many ranks, prints any error, and returns the exit status.
Launch = Callable[[int, Capturing], int]

#: The flags that make no sense in a comparison.
_PREDICTION_FLAGS = ("no_values", "trace", "save_trace", "summary", "tokens_per_step")


def _in_own_process(launch: Launch, world: int, capturing: Capturing) -> None:
    """A run's imports, which may keep the world's size, must not reach the next run."""
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        status = 1
        try:
            if capturing.is_reference:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            status = launch(world, capturing)
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(status)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        text = f"{NAME}: the run with -n {world} failed, so nothing was compared."
        raise RankError(Report(text, max(status, 1)))


def _placements(flags: argparse.Namespace) -> dict[str, str]:
    for text in flags.placement:
        if "=" not in text:
            raise InputError(f"--placement is {text!r:.60}; give one such as '*.down_proj=Partial'")
    return dict(text.split("=", 1) for text in flags.placement)


def _outputs_by_flag(flags: argparse.Namespace, script: str | None) -> dict[str, Path]:
    wanted = (
        ("-o", "validation_html", flags.output),
        ("--junit", "junit", flags.junit),
        ("--json", "summary", flags.json),
    )
    outputs = [(flag, kind, Path(path).absolute()) for flag, kind, path in wanted if path]
    check_outputs(outputs, {"script": script})
    return {flag: path for flag, _, path in outputs}


def compare(flags: argparse.Namespace, script: str | None, launch: Launch) -> int:
    for name in _PREDICTION_FLAGS:
        if getattr(flags, name):
            raise InputError(
                f"--{name.replace('_', '-')} is for a prediction; run it without --compare-with"
            )
    outputs, other = _outputs_by_flag(flags, script), flags.compare_with
    validation = compare_worlds(
        lambda world, capturing: _in_own_process(launch, world, capturing),
        printable(flags.script),
        flags.world,
        int(other) if other.isascii() and other.removeprefix("-").isdecimal() else other,
        flags.steps,
        _placements(flags),
    )
    print(validation)
    writers = {
        "-o": validation.write_html,
        "--junit": validation.write_junit,
        "--json": validation.write_json,
    }
    for flag, path in outputs.items():
        writers[flag](path)
    return 0 if validation else 1
