from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal, TypeAlias

from . import _native
from ._parameters import to_values
from ._tensors import Ranks, Tensor, ranks_from_native, ranks_to_native

FilePath: TypeAlias = str | PathLike[str]
Arithmetic: TypeAlias = Literal["portable", "ampere", "hopper"]

PRODUCER = f"twinrank {_native.version}"


@dataclass
class Fixture:
    """A problem, and perhaps its results, as an HDF5 fixture holds them."""

    algorithm: str
    inputs: list[dict[str, Tensor]] = field(repr=False)
    outputs: list[dict[str, Tensor]] = field(default_factory=list, repr=False)
    parameters: dict[str, Any] = field(default_factory=dict)
    #: What made the tensors, in free text.
    producer: str = f"{PRODUCER}, from Python"
    #: Empty unless twinrank computed the outputs. Validation then demands their very bits.
    arithmetic: str = ""
    #: Results in float64, which validation never reads.
    exact: list[dict[str, Tensor]] = field(default_factory=list, repr=False)
    #: What `twinrank run --digests` recorded.
    operations: list[list[_native.OperationDigest]] = field(default_factory=list, repr=False)

    @property
    def world_size(self) -> int:
        return len(self.inputs)


def native_problem(
    algorithm: str, inputs: Ranks, outputs: Ranks, parameters: dict[str, Any]
) -> _native.Fixture:
    if not isinstance(algorithm, str):
        raise _native.InputError(f"the algorithm is a {type(algorithm).__name__}; give its name")
    native = _native.Fixture()
    native.algorithm = algorithm
    native.parameters = to_values(parameters)
    native.inputs = ranks_to_native(inputs, "input")
    native.outputs = ranks_to_native(outputs, "output")
    return native


def to_native_fixture(fixture: Fixture) -> _native.Fixture:
    native = native_problem(fixture.algorithm, fixture.inputs, fixture.outputs, fixture.parameters)
    native.producer = fixture.producer
    native.arithmetic = fixture.arithmetic
    native.exact = ranks_to_native(fixture.exact, "exact result")
    native.operations = fixture.operations
    return native


def from_native_fixture(native: _native.Fixture, as_torch: bool) -> Fixture:
    return Fixture(
        native.algorithm,
        ranks_from_native(native.inputs, as_torch),
        ranks_from_native(native.outputs, as_torch),
        native.parameters,
        native.producer,
        native.arithmetic,
        ranks_from_native(native.exact, as_torch),
        native.operations,
    )


def read_fixture(path: FilePath, *, as_torch: bool = False) -> Fixture:
    """Its tensors are NumPy arrays, with ml_dtypes' bfloat16, unless `as_torch`."""
    return from_native_fixture(_native.read_fixture(path, True), as_torch)


def write_fixture(path: FilePath, fixture: Fixture) -> None:
    """Replaces the file in one step, or leaves it as it was."""
    _native.write_fixture(path, to_native_fixture(fixture))
