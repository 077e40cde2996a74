"""When a rank's capture starts and is written: in a run to be compared, or in a user's block."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from .._job import Capturing
from .capture import Capture, Selection, capturing
from .saved import write_rank
from .shadows import Shadows


class _ComparedRun(threading.local):
    settings: Capturing | None = None
    shadows: Shadows | None = None
    is_written = False


_run = _ComparedRun()


@contextlib.contextmanager
def whole_program(
    settings: Capturing, rank: int, world: int, shadows: Shadows | None
) -> Iterator[None]:
    _run.settings, _run.shadows, _run.is_written = settings, shadows, False
    capture = Capture(rank, world, Selection(steps=settings.steps), shadows)
    try:
        with capturing(capture):
            yield
    finally:
        _run.settings = None
    if not _run.is_written:
        write_rank(settings.folder, capture.finish())


@contextlib.contextmanager
def block(folder: Path, rank: int, world: int, selection: Selection) -> Iterator[None]:
    """In a run that is compared with a real job's folder, the same block gives the reference."""
    settings = _run.settings
    if settings is not None and not settings.follows_blocks:
        yield
        return
    if settings is not None:
        folder, selection = settings.folder, Selection(selection.include)
    capture = Capture(rank, world, selection, _run.shadows if settings else None)
    try:
        with capturing(capture):
            yield
    except SystemExit:
        _write(folder, capture)
        raise
    _write(folder, capture)
    if settings is not None:
        raise SystemExit(0)


def _write(folder: Path, capture: Capture) -> None:
    write_rank(folder, capture.finish())
    _run.is_written = True
