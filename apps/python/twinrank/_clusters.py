"""Clusters from names, files and dicts, and their calibration on measured timings."""

import html
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tomli_w

from . import _native
from ._fixture import FilePath
from ._native import InputError
from ._parameters import whole_number

#: The files that a result was made from or has written, each with its kind.
Files: TypeAlias = list[tuple[str, FilePath]]


def files_among(kind: str, values: Sequence[object]) -> Files:
    """Those of the values that name a file, so that no output replaces one."""
    paths = [Path(value) for value in values if isinstance(value, str | os.PathLike)]
    return [(kind, path.absolute()) for path in paths if path.exists()]


def _add_nested(tables: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turns keys such as "gpu.memory" into tables, and NumPy's scalars into Python's."""
    for key, value in settings.items():
        first, dot, rest = str(key).partition(".")
        given = {rest: value} if dot else value
        if isinstance(given, Mapping):
            table = tables.setdefault(first, {})
            if not isinstance(table, dict):
                raise InputError(f"{first!r} is both a value and a table; give only one")
            _add_nested(table, given)
        elif given is not None:
            tables[first] = given.item() if isinstance(given, np.generic) else given
    return tables


def toml_of(name: str, settings: Mapping[str, Any]) -> str:
    """A dict with the keys of a cluster's or a framework's file, as that file."""
    try:
        return tomli_w.dumps(_add_nested({}, settings))
    except TypeError as error:
        raise InputError(f"{name}: {error}; give numbers, strings, lists and dicts") from None


class Calibration:
    """A cluster fitted to timings. Pass it as `cluster=`, or print it for the residuals."""

    def __init__(
        self, fit: _native.ClusterFit, notes: list[str], files: Files, from_preset: bool
    ) -> None:
        self._fit = fit
        self._files = files
        self._from_preset = from_preset
        #: The fit, as `twinrank calibrate --json` gives it.
        self.details: dict[str, Any] = json.loads(fit.json()) | {"notes": notes}
        #: Whether the timings are impossible on the declared hardware. Do not use the fit then.
        self.contradicts_hardware: bool = fit.contradicts_hardware()

    def write_toml(self, path: FilePath) -> None:
        _native.check_output_files([("write_toml", "cluster", path)], self._files)
        _native.write_fitted_cluster(path, self._fit.cluster(), self._from_preset)

    def __repr__(self) -> str:
        notes = [f"  NOTE           {note}" for note in self.details["notes"]]
        return "\n".join([self._fit.text().rstrip(), *notes])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


#: A preset's name, a TOML file, a dict with that file's keys, or a calibration.
ClusterLike: TypeAlias = FilePath | Mapping[str, Any] | Calibration


def native_cluster(cluster: ClusterLike) -> _native.Cluster:
    if isinstance(cluster, Calibration):
        return cluster._fit.cluster()
    if isinstance(cluster, Mapping):
        named = {"name": f"{cluster.get('base', 'cluster')} (changed)", **cluster}
        return _native.cluster_from_text(toml_of("cluster", named), "cluster")
    if not isinstance(cluster, str | os.PathLike):
        raise InputError(f"cluster is {cluster!r:.60}; give a preset's name, a TOML file or a dict")
    return _native.load_cluster(os.fspath(cluster))


def calibrate(
    timings: FilePath | Sequence[FilePath],
    *,
    cluster: ClusterLike,
    afresh: bool = False,
    collective: str | None = None,
    nodes: int | None = None,
    ranks_per_node: int | None = None,
) -> Calibration:
    """Fits a cluster's constants to nccl-tests logs or CSV files of timings.

    `collective`, `nodes` and `ranks_per_node` are for a log that does not state them. `afresh`
    resets the cluster's fitted constants first.
    """
    paths = [timings] if isinstance(timings, str | os.PathLike) else list(timings)
    if not paths:
        raise InputError("there are no timings; give an nccl-tests log or a CSV file")
    fit, notes = _native.calibrate(
        native_cluster(cluster),
        [os.fspath(path) for path in paths],
        afresh,
        collective,
        None if nodes is None else whole_number("nodes", nodes, 1, 1 << 20),
        None if ranks_per_node is None else whole_number("ranks_per_node", ranks_per_node, 1, 1024),
    )
    from_preset = isinstance(cluster, str) and not files_among("cluster", [cluster])
    return Calibration(fit, notes, files_among("timings", paths), from_preset)
