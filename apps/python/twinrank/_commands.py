"""What the package's commands share."""

import argparse
from typing import NoReturn

from ._native import InputError, ResourceError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def exit_status_for(error: BaseException) -> int:
    return 2 if isinstance(error, InputError) else 3 if isinstance(error, ResourceError) else 1
