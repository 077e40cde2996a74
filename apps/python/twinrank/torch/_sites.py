"""Finds what the user called, and where, for fault reports and traces."""

import contextlib
import functools
import sys
from pathlib import Path
from types import FrameType

import torch

from ._private import FRONT_END_FILE

_NOT_THE_USERS = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(__file__).parent}/",
    contextlib.__file__,
    "<frozen",
)


@functools.cache
def _is_users(file: str) -> bool:
    is_decorator = Path(file).name in ("typing_extensions.py", "warnings.py", "_py_warnings.py")
    return not is_decorator and not file.startswith(_NOT_THE_USERS)


def find_site(method: str, frame: FrameType | None = None) -> tuple[str, str, int]:
    """The call's name, file and line. It is named `method` if torch's own C++ made it."""
    frame = frame or sys._getframe(1)
    while frame.f_back is not None and not _is_users(frame.f_code.co_filename):
        if frame.f_code.co_filename == FRONT_END_FILE:
            method = frame.f_code.co_name
        frame = frame.f_back
    return method, _printable(frame.f_code.co_filename), frame.f_lineno


@functools.cache
def _printable(file: str) -> str:
    return file.encode(errors="backslashreplace").decode()
