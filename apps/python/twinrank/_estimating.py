"""Predicts time and memory, from an algorithm or from a saved trace.

A trace records every rank's kernels, communication and allocations, without values or times.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from . import _native
from ._clusters import ClusterLike, files_among, native_cluster
from ._fixture import FilePath, native_problem
from ._native import InputError
from ._parameters import to_values, whole_number
from ._tensors import Ranks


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


def estimate_of(report: _native.EstimateReport) -> Estimate:
    details = json.loads(report.json())
    text = report.text().rstrip()
    return Estimate(details["time_us"], details["peak_memory_bytes"], details, text)


def _trace_of(
    name_or_path: FilePath, inputs: Ranks | None, world: int | None, settings: dict[str, Any]
) -> _native.Trace:
    """Reads a saved trace, or records an algorithm's from its inputs or from sizes alone."""
    if not isinstance(name_or_path, str) or _native.names_saved_trace(name_or_path):
        if inputs is not None or world is not None or settings:
            raise InputError(
                f"{name_or_path} is a saved trace, whose ranks and sizes are fixed; "
                "give only cluster="
            )
        return _native.read_trace(name_or_path)
    algorithm = _native.find_algorithm(str(name_or_path)).name
    if (inputs is None) == (world is None):
        raise InputError("give either the inputs, or world= and sizes")
    if inputs is not None:
        return _native.trace_of_values(
            native_problem(algorithm, inputs, outputs=[], parameters=settings)
        )
    return _native.trace_of_sizes(algorithm, whole_number("world", world, 1), to_values(settings))


def estimate(
    algorithm: FilePath,
    inputs: Ranks | None = None,
    *,
    cluster: ClusterLike,
    world: int | None = None,
    save_trace: FilePath | None = None,
    **settings: Any,
) -> Estimate:
    """Predicts time and memory on a cluster, which is a preset's name, a TOML file or a dict.

    With `world` and sizes, no value is computed. With `inputs`, the algorithm is run, so that its
    routing and lengths are those of the data. `save_trace` names a file for the trace, which
    does not depend on the cluster. Give that file in place of the algorithm to predict its time on
    any other cluster.
    """
    if save_trace is not None:
        # Before any work, make sure that the trace would not overwrite the cluster file.
        _native.check_output_files(
            [("save_trace", "trace", save_trace)], files_among("cluster", [cluster])
        )
    loaded_cluster = native_cluster(cluster)
    trace = _trace_of(algorithm, inputs, world, settings)
    if save_trace is not None:
        _native.write_trace(save_trace, trace)
    return estimate_of(_native.estimate(trace, loaded_cluster, False))
