"""Finds which slice of the whole each rank's piece is, from their values."""

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._measured import Floats, finite
from .pieces import Indices, Piece

#: The elements that are compared. So many recognise even one of 16 terms of a partial sum.
_SAMPLE = 1024
#: A piece that is a smaller share of the whole than one in so many is not searched for.
_MOST_PLACES = 4096


class Cut(NamedTuple):
    """How an axis is divided. Each of its `parts` equal parts is divided among the ranks.

    A fused QKV weight has 3 parts, and a batch that is dealt out in turn has one for each sample.
    """

    parts: int = 1
    is_zigzag: bool = False

    def places(self, indices: Indices, size: int, whole_size: int) -> Indices:
        """[slices, indices]: where the indices of a piece lie if it is each of the slices."""
        slices, run = np.arange(whole_size // size)[:, None], size // self.parts
        part, offset = np.divmod(indices, run)
        start = part * (whole_size // self.parts)
        if not self.is_zigzag:
            return start + slices * run + offset  # type: ignore[no-any-return]
        is_late, offset = np.divmod(offset, run // 2)
        chunk = np.where(is_late, 2 * len(slices) - 1 - slices, slices)
        return start + chunk * (run // 2) + offset  # type: ignore[no-any-return]

    def describe(self, axis: int, size: int) -> str:
        if self.parts == size > 1:
            return f"every nth along axis {axis}"
        slices = f"{'zigzag ' * self.is_zigzag}slices along axis {axis}"
        return slices if self.parts == 1 else f"{slices} of each of {self.parts} parts"


class Slices(NamedTuple):
    #: For each piece, its indices along each axis of the whole.
    indices: list[list[Indices]]
    words: list[str]


@functools.lru_cache(maxsize=256)
def _seeded_sample(count: int) -> Indices:
    return np.random.default_rng(0).integers(count, size=_SAMPLE // 2)


def _sample_of(values: Floats) -> Indices:
    """Half are the largest elements, since a gradient may be mostly zeros."""
    if values.size <= _SAMPLE:
        return np.arange(values.size)
    largest = np.argpartition(np.abs(values), -_SAMPLE // 2)[-_SAMPLE // 2 :]
    return np.concatenate([largest, _seeded_sample(values.size)])


def _likeness(own: Floats, candidates: Floats) -> Floats:
    """Cosine similarities, which stay high for a scaled tensor or a term of a sum."""
    norm, norms = np.linalg.norm(own), np.linalg.norm(candidates, axis=-1)
    cosines: Floats = candidates @ own / np.maximum(norm * norms, 1e-300)
    return cosines if norm else np.asarray(norms == 0, np.float64)


class _Search:
    def __init__(self, tensors: Sequence[Sequence[Piece]], wholes: Sequence[NDArray[Any]]) -> None:
        self._pieces, self._shape = tensors[0], wholes[0].shape
        self._wholes = [finite(whole).ravel() for whole in wholes]
        self._values = [[finite(piece.values).ravel() for piece in pieces] for pieces in tensors]
        self.sizes = [{x.shape[axis] for x in self._pieces} for axis in range(len(self._shape))]

    def is_even(self, axis: int) -> bool:
        return len(self.sizes[axis]) == 1 and self._shape[axis] % min(self.sizes[axis]) == 0

    def cuts_of(self, axis: int) -> list[Cut]:
        size = min(self.sizes[axis])
        if not self.is_even(axis) or size == self._shape[axis]:
            return [Cut()]
        small = [n for n in range(1, math.isqrt(size) + 1) if size % n == 0]
        parts = sorted({*small, *(size // n for n in small)})
        return [*map(Cut, parts), *(Cut(n, True) for n in parts if size // n % 2 == 0)]

    def places(self, piece: Piece, axis: int, cut: Cut, indices: Indices) -> Indices:
        size, whole_size = piece.shape[axis], self._shape[axis]
        if self.is_even(axis):
            return cut.places(indices, size, whole_size)
        # Unequal slices follow each other in the order of ranks, or as torch.chunk makes them.
        ends = np.cumsum([each.shape[axis] for each in self._pieces]) % whole_size
        starts = np.unique([*ends, *range(0, whole_size, max(self.sizes[axis])), whole_size - size])
        return starts[starts <= whole_size - size, None] + indices  # type: ignore[no-any-return]

    def scores(self, at: int, cuts: Sequence[Cut]) -> Floats:
        """For each combination of slices, with an axis for each of the tensor's."""
        piece, total = self._pieces[at], np.zeros(())
        for values, whole in zip(self._values, self._wholes, strict=True):
            sample = _sample_of(values[at])
            flat = np.zeros(len(sample), np.int64)
            for axis, local in enumerate(np.unravel_index(sample, piece.values.shape)):
                places = self.places(piece, axis, cuts[axis], piece.indices[axis][local])
                flat = flat[..., None, :] * self._shape[axis] + places
            # A parameter that matches closely outweighs a gradient that is only noise.
            total = total - np.log(1.0001 - _likeness(values[at][sample], whole[flat]))
        return total

    def best_cuts(self) -> list[Cut]:
        """One axis at a time, on a few pieces. A wrong cut of another axis only dilutes scores."""
        cuts = [Cut()] * len(self._shape)
        tried = sorted({0, len(self._pieces) // 2, len(self._pieces) - 1})

        def score(axis: int, cut: Cut) -> float:
            changed = [*cuts[:axis], cut, *cuts[axis + 1 :]]
            return round(float(sum(self.scores(at, changed).max() for at in tried)), 8)

        axes = [axis for axis in range(len(cuts)) if len(self.cuts_of(axis)) > 1]
        for axis in axes + axes[:-1]:
            cuts[axis] = max(self.cuts_of(axis), key=functools.partial(score, axis))
        return cuts

    def indices(self, cuts: Sequence[Cut]) -> list[list[Indices]]:
        found = []
        uses: collections.Counter[Any] = collections.Counter()
        for at, piece in enumerate(self._pieces):
            scores = self.scores(at, cuts)
            # Slices with equal values are handed out in turn.
            best = map(tuple, np.argwhere(scores >= scores.max() - 1e-9))
            uses[chosen := min(best, key=uses.__getitem__)] += 1
            found.append(
                [
                    self.places(piece, axis, cut, piece.indices[axis])[chosen[axis]]
                    for axis, cut in enumerate(cuts)
                ]
            )
        return found


def find_slices(
    tensors: Sequence[Sequence[Piece]], wholes: Sequence[NDArray[Any]], tries_cuts: bool
) -> Slices | None:
    """The tensors, such as a parameter and its gradient, are sliced alike, and all have a say.

    Without `tries_cuts`, slices are contiguous. None if the shapes allow no slices.
    """
    shape, pieces = wholes[0].shape, tensors[0]
    if all(piece.shape == shape for piece in pieces):
        return Slices([piece.indices for piece in pieces], [])
    for piece in pieces:
        if len(piece.shape) != len(shape) or any(map(int.__gt__, piece.shape, shape)):
            return None
    if math.prod(shape) > _MOST_PLACES * max(math.prod(piece.shape) for piece in pieces):
        return None
    search = _Search(tensors, wholes)
    cuts = search.best_cuts() if tries_cuts else [Cut()] * len(shape)
    words = [
        cut.describe(axis, min(sizes))
        for axis, (cut, sizes) in enumerate(zip(cuts, search.sizes, strict=True))
        if sizes != {shape[axis]}
    ]
    return Slices(search.indices(cuts), words)
