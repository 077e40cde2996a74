"""What the command prints about an error, and its exit status."""

import functools
import traceback
from pathlib import Path
from typing import NamedTuple

from .._commands import exit_status_for
from .._native import Error

NAME = "twinrank.torch"
_HERE = f"{Path(__file__).parent}/"
_INTERRUPTED = 130


@functools.cache
def printable(file: str) -> str:
    """Escapes the bytes of a file's name that are not UTF-8."""
    return file.encode(errors="backslashreplace").decode()


class Report(NamedTuple):
    text: str
    status: int


class RankError(Exception):
    """The report of a rank in another process, whose exception may not be picklable."""

    def __init__(self, report: Report) -> None:
        super().__init__(report.text)
        self.report = report


def _traceback_text(error: BaseException) -> str:
    """From the script's first frame on."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_name != "<module>":
        frames = frames.tb_next
    shown = traceback.TracebackException(type(error), error, frames or error.__traceback__)
    # The modes that every torch call passes through are of no interest, unless they raised it.
    shown.stack[:-1] = [each for each in shown.stack[:-1] if not each.filename.startswith(_HERE)]
    return "".join(shown.format()).rstrip("\n")


def report_of(error: BaseException) -> Report:
    notes = getattr(error, "__notes__", [])
    if isinstance(error, RankError):
        return error.report
    if isinstance(error, KeyboardInterrupt):
        return Report(" ".join([f"{NAME}: interrupted.", *notes]), _INTERRUPTED)
    if isinstance(error, SystemExit):
        return Report(" ".join([f"{NAME}: the script exited with {error.code!r}.", *notes]), 1)
    if notes or not isinstance(error, Error):
        return Report(_traceback_text(error), 1)
    return Report(f"{NAME}: {error}", exit_status_for(error))
