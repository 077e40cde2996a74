"""Starts the `twinrank` command, which a wheel keeps inside the package's folder.

This module is outside the package, since importing the package takes longer than most commands.
"""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = Path(__file__).with_name("twinrank") / "bin" / "twinrank"
    os.execv(program, ["twinrank", *sys.argv[1:]])
