"""Argument parsing and exit statuses for `twinrank-import` and `python -m twinrank.torch`."""

import argparse
from typing import NoReturn

from ._native import InputError, ResourceError


class Parser(argparse.ArgumentParser):
    """Raises InputError for bad flags, where argparse would print its usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def exit_status_for(error: BaseException) -> int:
    """As in the `twinrank` command: 2 for bad input, 3 for a lack of resources, and otherwise 1."""
    if isinstance(error, InputError):
        return 2
    return 3 if isinstance(error, ResourceError) else 1
