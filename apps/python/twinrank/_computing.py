import contextlib
import importlib.metadata
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from . import _native
from ._fixture import Arithmetic, FilePath, Fixture, from_native_fixture, native_problem
from ._native import InputError
from ._parameters import to_values, whole_number
from ._tensors import Ranks, Tensor, is_torch, ranks_from_native


def generate(
    algorithm: str, *, world: int, seed: int = 0, as_torch: bool = False, **settings: Any
) -> Fixture:
    """Seeded inputs, the same on every machine. `settings` are parameters and sizes."""
    native = _native.generate(
        algorithm,
        whole_number("world", world, 1),
        to_values(settings),
        whole_number("seed", seed, 0, 2**64 - 1),
    )
    return from_native_fixture(native, as_torch)


def _point_to_plugins() -> None:
    """The library looks beside the running program, which here is Python."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("twinrank") or []:
            if file.name == "libtwinrank-cuda.so":
                os.environ.setdefault("TWINRANK_PLUGINS", str(Path(str(file.locate())).parent))


def run(
    algorithm: str,
    inputs: Ranks,
    *,
    backend: Literal["sim", "cuda"] = "sim",
    threads: int = 0,
    arithmetic: Arithmetic = "portable",
    **parameters: Any,
) -> list[dict[str, Tensor]]:
    """Each rank's outputs: torch tensors on the CPU if any input is torch's, or else arrays."""
    problem = native_problem(algorithm, inputs, [], parameters)
    if backend == "cuda":
        _point_to_plugins()
    outputs = _native.run(problem, backend, whole_number("threads", threads, 0), str(arithmetic))
    return ranks_from_native(outputs, any(is_torch(x) for rank in inputs for x in rank.values()))


@dataclass(frozen=True)
class Estimate:
    """A prediction for production code, not a measurement. Printing it gives the explanation."""

    time_us: float
    peak_memory_bytes: int
    #: The prediction, as `twinrank estimate --json` gives it.
    details: dict[str, Any] = field(repr=False)
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


def estimate_from_report(text: str, encoded: str) -> Estimate:
    details = json.loads(encoded)
    return Estimate(details["time_us"], details["peak_memory_bytes"], details, text.rstrip())


def estimate(
    algorithm: str,
    inputs: Ranks | None = None,
    *,
    cluster: FilePath,
    world: int | None = None,
    **settings: Any,
) -> Estimate:
    """Time and memory on a cluster, which is a preset's name or a TOML file.

    With `world` and sizes it computes no value. With `inputs` it runs them, so that routing and
    lengths are the data's own.
    """
    if (inputs is None) == (world is None):
        raise InputError("give either the inputs, or world= and sizes")
    if inputs is None:
        text, encoded = _native.estimate_sizes(
            algorithm, whole_number("world", world, 1), to_values(settings), os.fspath(cluster)
        )
    else:
        problem = native_problem(algorithm, inputs, [], settings)
        text, encoded = _native.estimate_values(problem, os.fspath(cluster))
    return estimate_from_report(text, encoded)
