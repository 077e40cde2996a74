"""Fixtures, which each hold one test case, and their conversion to and from the C++ library's."""

from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal, TypeAlias

from . import _native
from ._parameters import split_keywords, to_values
from ._tensors import Ranks, Tensor, ranks_from_native, ranks_to_native

FilePath: TypeAlias = str | PathLike[str]
#: How sums are rounded: by IEEE float32 operations in a fixed order, or as on a GPU's tensor cores.
Arithmetic: TypeAlias = Literal["portable", "ampere", "hopper"]

PRODUCER = f"twinrank {_native.version}"


@dataclass
class Fixture:
    """One test case: an algorithm, its parameters, each rank's inputs, and optionally outputs."""

    algorithm: str
    inputs: list[dict[str, Tensor]] = field(repr=False)
    outputs: list[dict[str, Tensor]] = field(default_factory=list, repr=False)
    parameters: dict[str, Any] = field(default_factory=dict)
    #: The program that made the tensors, in free text.
    producer: str = f"{PRODUCER}, from Python"
    #: "portable", "ampere" or "hopper" if twinrank computed the outputs, and otherwise empty. If it
    #: is set, validation requires bitwise identical outputs.
    arithmetic: str = ""
    #: Reference results in float64. Validation does not read them, but computes its own.
    exact: list[dict[str, Tensor]] = field(default_factory=list, repr=False)
    #: A hash of each operation's results, as `twinrank run --digests` records them.
    operations: list[list[_native.OperationDigest]] = field(default_factory=list, repr=False)

    @property
    def world_size(self) -> int:
        return len(self.inputs)


def native_problem(
    algorithm: str, inputs: Ranks, outputs: Ranks, parameters: dict[str, Any]
) -> _native.Fixture:
    """The library's fixture for the arguments of `run`, `validate` or `estimate`."""
    if not isinstance(algorithm, str):
        raise _native.InputError(f"the algorithm is a {type(algorithm).__name__}; give its name")
    replicated, parameters = split_keywords(algorithm, parameters)
    native = _native.Fixture()
    native.algorithm = algorithm
    native.parameters = to_values(parameters)
    native.inputs = ranks_to_native(inputs, "input", replicated)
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
    """Reads an HDF5 fixture, as torch tensors if `as_torch`, and otherwise as NumPy arrays.

    NumPy arrays of bfloat16 have the dtype `ml_dtypes.bfloat16`.
    """
    with_exact_results = True
    return from_native_fixture(_native.read_fixture(path, with_exact_results), as_torch)


def write_fixture(path: FilePath, fixture: Fixture) -> None:
    """Writes an HDF5 fixture. An existing file is replaced atomically, and survives a failure."""
    _native.write_fixture(path, to_native_fixture(fixture))
