"""Checks another implementation's outputs, as `twinrank validate` does."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeAlias

from . import _native
from ._fixture import Arithmetic, FilePath, Fixture, native_problem, to_native_fixture
from ._parameters import to_value
from ._tensors import Ranks, error_context

Verdict: TypeAlias = Literal["identical", "within rounding", "wrong"]


class Validation:
    """The result of a validation. Printing it gives the full report.

    The object is truthy unless an output is wrong, so `assert twinrank.validate(...)` is a test.
    """

    def __init__(self, native: _native.Validation, source: FilePath | None = None) -> None:
        self._native = native
        # The kind and path of each file that a report must not replace: the fixture that was
        # validated, and reports already written. Absolute paths survive a change of directory.
        self._files = [] if source is None else [("fixture", Path(source).absolute())]
        self._text, self._json = native.report()
        #: What `twinrank validate --json` gives for one file.
        self.details: dict[str, Any] = json.loads(self._json)["files"][0]
        #: The worst of the outputs' verdicts.
        self.verdict: Verdict = self.details["verdict"]
        #: Each output's details, by its name.
        self.outputs: dict[str, dict[str, Any]] = {
            output["name"]: output for output in self.details["outputs"]
        }

    def __bool__(self) -> bool:
        return self.verdict != "wrong"

    def __repr__(self) -> str:
        return self._text.rstrip()

    def write_html(self, path: FilePath) -> None:
        _native.check_output_files([("write_html", "validation_html", path)], self._files)
        self._native.write_html(path)
        self._files.append(("validation_html", Path(path).absolute()))

    def write_json(self, path: FilePath) -> None:
        _native.check_output_files([("write_json", "summary", path)], self._files)
        _native.write_text(path, self._json)
        self._files.append(("summary", Path(path).absolute()))

    def write_junit(self, path: FilePath) -> None:
        _native.check_output_files([("write_junit", "junit", path)], self._files)
        self._native.write_junit(path)
        self._files.append(("junit", Path(path).absolute()))


def _validate(
    fixture: _native.Fixture,
    source: FilePath | None,
    bitwise: bool,
    rounding: str | Iterable[str] | None,
    arithmetic: Arithmetic | None,
    *,
    mean_loss: bool,
    every_row: bool,
) -> Validation:
    """`source` is the file that the fixture was read from, or None if it was never a file."""
    # The library takes `rounding` as the command does: names joined by commas, or "none".
    if rounding is not None and not isinstance(rounding, str):
        names = list(rounding) if isinstance(rounding, Iterable) else [rounding]
        rounding = ",".join(str(to_value("rounding", name)) for name in names) or "none"
    name = "outputs" if source is None else os.fspath(source)
    scope = bool(mean_loss), bool(every_row)
    native = _native.validate(
        fixture, name, bool(bitwise), rounding, arithmetic and str(arithmetic), *scope
    )
    return Validation(native, source)


def validate(
    algorithm: str,
    inputs: Ranks,
    outputs: Ranks,
    *,
    bitwise: bool = False,
    rounding: str | Iterable[str] | None = None,
    arithmetic: Arithmetic | None = None,
    mean_loss: bool = False,
    every_row: bool = False,
    **parameters: Any,
) -> Validation:
    """Recomputes the algorithm's outputs from `inputs`, and checks `outputs` against them.

    `bitwise` accepts only identical bits. `rounding` lists where your code rounds intermediate
    results, with the names from `twinrank list rounding`. `arithmetic` selects how twinrank
    recomputes, and so which bits count as identical. `mean_loss` declares that the loss is a mean
    over ranks, which divides the experts' gradients, for example, by the group's size. `every_row`
    judges all of a long sequence's attention, and not a sample. Other keywords are the algorithm's
    parameters, or inputs that every rank holds whole, such as `cu_seqlens` and `sinks`.
    """
    problem = native_problem(algorithm, inputs, outputs, parameters)
    scope = {"mean_loss": mean_loss, "every_row": every_row}
    return _validate(problem, None, bitwise, rounding, arithmetic, **scope)


def validate_fixture(
    fixture: Fixture | FilePath,
    *,
    bitwise: bool = False,
    rounding: str | Iterable[str] | None = None,
    arithmetic: Arithmetic | None = None,
    mean_loss: bool = False,
    every_row: bool = False,
) -> Validation:
    """Validates the outputs in a fixture, given as a path or an object. See `validate`."""
    scope = {"mean_loss": mean_loss, "every_row": every_row}
    if isinstance(fixture, Fixture):
        return _validate(to_native_fixture(fixture), None, bitwise, rounding, arithmetic, **scope)
    # Validation computes its own float64 reference, so the fixture's is not read.
    with_exact_results = False
    native = _native.read_fixture(fixture, with_exact_results)
    with error_context(os.fspath(fixture)):
        return _validate(native, fixture, bitwise, rounding, arithmetic, **scope)
