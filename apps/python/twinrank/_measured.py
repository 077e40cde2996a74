"""Turns one run's errors against float64 into the variances that the judge allows another run."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from . import _native
from ._tensors import to_native

Floats: TypeAlias = NDArray[np.float64]

#: Other correct code rounds more often, or elsewhere. Set with the study in docs/torch-compare.md.
_MARGIN = 2.5
#: Float32 code can happen to be exact where other code is not.
_LEAST_RELATIVE_ERROR = 5e-7
#: Fewer elements than this measure their own rounding poorly.
FEW_ELEMENTS = 32


def is_float(array: NDArray[Any]) -> bool:
    return array.dtype.kind not in "iub"


def finite(array: NDArray[Any]) -> Floats:
    """In float64, with zeros for infinities, NaNs, and the huge values that masks hold."""
    values = array.astype(np.float64)
    return np.where(np.abs(values) < 1e30, values, 0)


def rounding_variance(values: Floats, dtype: np.dtype[Any]) -> Floats:
    """Of rounding the values once. A uniform error within half an ulp has about this."""
    return np.square(values * (float(ml_dtypes.finfo(dtype).eps) / 4))


def spread(errors: Floats) -> Floats:
    """The squared errors, each raised to the mean of its row, of its column and of them all.

    An element's error is a single sample, but rows and columns often have scales of their own.
    """
    squares = np.square(errors).reshape(-1, errors.shape[-1])
    means = np.maximum(squares.mean(0, keepdims=True), squares.mean(1, keepdims=True))
    raised: Floats = np.maximum(np.maximum(means, squares), squares.mean())
    return raised.reshape(errors.shape)


class Measured(NamedTuple):
    """A tensor as the reference computed it, and the same in float64. Neither is a scalar."""

    values: NDArray[Any]
    exact: NDArray[Any]

    @property
    def expected(self) -> Floats:
        """What overflowed in the reference's own type may overflow in other code too."""
        values = self.values.astype(np.float64)
        return np.where(np.isfinite(values), self.exact, values)

    @property
    def errors(self) -> Floats:
        return finite(finite(self.values) - finite(self.expected))

    @property
    def relative_error(self) -> float:
        norm = np.linalg.norm(finite(self.exact))
        return float(np.linalg.norm(self.errors) / norm) if norm else 0.0

    def variances(self, usual_error: float = 0.0) -> Floats:
        """`usual_error` is the relative error of the larger tensors that were computed with it."""
        squares, count = np.square(finite(self.exact)), self.exact.size
        least = max(_LEAST_RELATIVE_ERROR, usual_error if count < FEW_ELEMENTS else 0)
        proportional = min(self.relative_error, 1) ** 2 * squares
        variances = np.maximum(spread(self.errors), proportional)
        variances = np.maximum(variances, least**2 * np.maximum(squares, squares.mean()))
        return np.asarray(variances * (_MARGIN * (1 + 4 / count)) ** 2)


class Claim(NamedTuple):
    """One rank's tensor, and what it should be. Without variances it must be exactly that."""

    rank: int
    values: NDArray[Any]
    expected: Floats
    variances: Floats | None


def judge(name: str, world: int, claims: Sequence[Claim]) -> _native.Judged:
    ranks: list[Any] = [None] * world
    for rank, values, expected, variances in claims:
        allowed = None if variances is None else to_native(variances)
        ranks[rank] = to_native(values), to_native(expected), allowed
    judged = _native.judge(ranks)
    judged.name = name
    return judged
