"""Run, validate and estimate distributed GPU algorithms on simulated ranks, and plan training.

Inputs and outputs are lists with one dict for each rank, from names to NumPy arrays or torch
tensors. `twinrank list ALGORITHM` shows an algorithm's tensor names and parameters.
"""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._clusters import Calibration, calibrate
from ._computing import generate, run
from ._estimating import Estimate, estimate
from ._fixture import Fixture, read_fixture, write_fixture
from ._functions import validate_function
from ._native import Error, Fault, InputError, ResourceError, algorithms
from ._planning import Plan, plan, sweep
from ._quantizing import quantize
from ._saving import save_rank
from ._validation import Validation, validate, validate_fixture

__version__: str = _native.version

__all__ = [
    "Calibration",
    "Error",
    "Estimate",
    "Fault",
    "Fixture",
    "InputError",
    "Plan",
    "ResourceError",
    "Validation",
    "algorithms",
    "calibrate",
    "estimate",
    "generate",
    "plan",
    "quantize",
    "read_fixture",
    "run",
    "save_rank",
    "sweep",
    "validate",
    "validate_fixture",
    "validate_function",
    "write_fixture",
]

# `twinrank.torch` is imported on first use, because importing torch takes seconds. Type checkers do
# not see this function, so they still report misspelt attributes.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "torch":
            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
