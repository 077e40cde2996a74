import json
import os
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from . import _native
from ._fixture import Arithmetic, FilePath, Fixture, native_problem, to_native_fixture
from ._parameters import to_value
from ._tensors import Ranks, error_context

Verdict: TypeAlias = Literal["identical", "within rounding", "wrong"]


class Validation:
    """True unless an output is wrong, so that `assert twinrank.validate(...)` is a test."""

    def __init__(self, native: _native.Validation) -> None:
        self._native = native
        self._text, encoded = native.report()
        #: What `twinrank validate --json` gives for one file.
        self.details: dict[str, Any] = json.loads(encoded)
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
        self._native.write_html(path)

    def write_junit(self, path: FilePath) -> None:
        self._native.write_junit(path)


def _validate(
    fixture: _native.Fixture,
    name: str,
    bitwise: bool,
    rounding: str | Iterable[str] | None,
    arithmetic: Arithmetic | None,
) -> Validation:
    if rounding is not None and not isinstance(rounding, str):
        names = list(rounding) if isinstance(rounding, Iterable) else [rounding]
        rounding = ",".join(str(to_value("rounding", name)) for name in names) or "none"
    return Validation(
        _native.validate(fixture, name, bool(bitwise), rounding, arithmetic and str(arithmetic))
    )


def validate(
    algorithm: str,
    inputs: Ranks,
    outputs: Ranks,
    *,
    bitwise: bool = False,
    rounding: str | Iterable[str] | None = None,
    arithmetic: Arithmetic | None = None,
    **parameters: Any,
) -> Validation:
    """Recomputes the outputs from the inputs, and judges those given.

    `rounding` says where your code rounds, in the words of `twinrank list rounding`.
    `arithmetic` is that in which twinrank recomputes, and so whose bits count as identical.
    """
    problem = native_problem(algorithm, inputs, outputs, parameters)
    return _validate(problem, "outputs", bitwise, rounding, arithmetic)


def validate_fixture(
    fixture: Fixture | FilePath,
    *,
    bitwise: bool = False,
    rounding: str | Iterable[str] | None = None,
    arithmetic: Arithmetic | None = None,
) -> Validation:
    """As `twinrank validate` does, for a file or for a fixture in memory."""
    if isinstance(fixture, Fixture):
        return _validate(to_native_fixture(fixture), "outputs", bitwise, rounding, arithmetic)
    native = _native.read_fixture(fixture, False)
    with error_context(os.fspath(fixture)):
        return _validate(native, os.fspath(fixture), bitwise, rounding, arithmetic)
