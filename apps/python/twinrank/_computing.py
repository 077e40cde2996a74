"""Generates an algorithm's inputs, and runs the algorithm on simulated ranks or on GPUs."""

import os
from pathlib import Path
from typing import Any, Literal

from . import _native
from ._fixture import Arithmetic, Fixture, from_native_fixture, native_problem
from ._parameters import to_values, whole_number
from ._tensors import Ranks, Tensor, is_torch, ranks_from_native


def generate(
    algorithm: str, *, world: int, seed: int = 0, as_torch: bool = False, **settings: Any
) -> Fixture:
    """Makes seeded inputs that are the same on every machine.

    `settings` holds the algorithm's parameters and sizes, which `twinrank list ALGORITHM` shows.
    """
    native = _native.generate(
        algorithm,
        whole_number("world", world, 1),
        to_values(settings),
        whole_number("seed", seed, 0, 2**64 - 1),
    )
    return from_native_fixture(native, as_torch)


def _point_to_plugins() -> None:
    """Tells the library where pip put the GPU plug-in.

    By default the library looks beside the running program, which here is Python itself.
    """
    folder = Path(__file__).with_name("lib") / "twinrank"
    if folder.is_dir():
        os.environ.setdefault("TWINRANK_PLUGINS", str(folder))


def run(
    algorithm: str,
    inputs: Ranks,
    *,
    backend: Literal["sim", "cuda"] = "sim",
    threads: int = 0,
    arithmetic: Arithmetic = "portable",
    **parameters: Any,
) -> list[dict[str, Tensor]]:
    """Runs the algorithm, and returns each rank's outputs.

    The outputs are torch tensors on the CPU if any input is a torch tensor, and else NumPy arrays.
    `arithmetic` is "portable", for IEEE float32 operations in a fixed order, or "ampere" or
    "hopper" for GEMMs that round as those GPUs' tensor cores do. Other keywords are the algorithm's
    parameters, or inputs that every rank holds whole, such as `cu_seqlens` and `sinks`.
    """
    problem = native_problem(algorithm, inputs, outputs=[], parameters=parameters)
    if backend == "cuda":
        _point_to_plugins()
    outputs = _native.run(problem, backend, whole_number("threads", threads, 0), str(arithmetic))
    as_torch = any(is_torch(x) for rank in inputs for x in rank.values())
    return ranks_from_native(outputs, as_torch)
