"""Finds what the user called, and where, for fault reports and traces."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

import torch

from ._installed import is_installed
from ._private import FRONT_END_FILE, PASSING_FILES
from ._reports import printable
from ._simulator.messages import Site

_THIS_PACKAGE = f"{Path(__file__).parent}/"
_NOT_THE_USERS = (f"{Path(torch.__file__).parent}/", _THIS_PACKAGE, contextlib.__file__, "<frozen")


@functools.cache
def _is_callers(file: str) -> bool:
    """Whether it is the user's or a framework's, and not torch's."""
    is_decorator = Path(file).name in ("typing_extensions.py", "warnings.py", "_py_warnings.py")
    return not is_decorator and not file.startswith(_NOT_THE_USERS)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _own_lines(frame: FrameType) -> Iterator[str]:
    for each in _outwards(frame):
        file = each.f_code.co_filename
        if _is_callers(file) and not is_installed(file):
            yield f"{printable(file).rpartition('/')[2]}:{each.f_lineno}"


def find_site(method: str, frame: FrameType | None = None) -> Site:
    """The call is named `method` if torch's own C++ made it."""
    frame = frame or sys._getframe(1)
    while frame.f_back is not None and not _is_callers(frame.f_code.co_filename):
        if frame.f_code.co_filename == FRONT_END_FILE:
            method = frame.f_code.co_name
        frame = frame.f_back
    file = frame.f_code.co_filename
    caller = next(_own_lines(frame), "") if is_installed(file) else ""
    return Site(method, printable(file), frame.f_lineno, caller)


_CALLERS, _TORCH, _DATA_PARALLEL, _MODULE = range(4)
_roles: dict[str, int] = {}


def _role_of(file: str) -> int:
    if _is_callers(file):
        return _CALLERS
    if file.endswith("/nn/modules/module.py"):
        return _MODULE
    is_data_parallel = "/distributed/fsdp/" in file or file.endswith("/parallel/distributed.py")
    return _DATA_PARALLEL if is_data_parallel else _TORCH


def find_line() -> tuple[str, int, bool]:
    """The file and line of `find_site`, and whether FSDP or DDP lies between. It is quicker."""
    frame, nearest = sys._getframe(2), _TORCH
    while True:
        file = frame.f_code.co_filename
        if (role := _roles.get(file)) is None:
            role = _roles[file] = _role_of(file)
        if role == _CALLERS or (outer := frame.f_back) is None:
            return printable(file), frame.f_lineno, nearest == _DATA_PARALLEL
        # What a wrapped module of torch's own computes is not its wrapper's.
        frame, nearest = outer, role if nearest == _TORCH else nearest


def is_called_from(part_of_path: str) -> bool:
    return any(part_of_path in frame.f_code.co_filename for frame in _outwards(sys._getframe(1)))


def lines_of_direct_call() -> list[str] | None:
    """The user's own lines that led to this call, or None if DDP, FSDP or the like made it."""
    for frame in _outwards(sys._getframe(1)):
        file = frame.f_code.co_filename
        if _is_callers(file):
            return list(_own_lines(frame))
        if file.startswith(_NOT_THE_USERS[0]) and not file.endswith(PASSING_FILES):
            break
    return None
