"""Runs `twinrank-import` as `python -m twinrank._importing`."""

import sys

from .command import main

sys.exit(main())
