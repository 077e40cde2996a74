"""Puts a rank's micro-batches together, and the reference's ranks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._measured import Measured
from .saved import Call, Sharding

Indices = NDArray[np.int64]


class Piece(NamedTuple):
    """What one rank holds of a tensor."""

    rank: int
    values: NDArray[Any]
    exact: NDArray[Any] | None
    #: A DTensor's own shape, and the piece's indices in it. A plain tensor is all of itself.
    shape: tuple[int, ...]
    indices: list[Indices]
    sharding: Sharding | None

    def reshaped(self, *shape: int) -> "Piece":
        exact = None if self.exact is None else self.exact.reshape(shape)
        return _piece_of(self.rank, Call(self.values.reshape(shape), exact))


def _piece_of(rank: int, call: Call) -> Piece:
    values, sharding = np.atleast_1d(call.values), call.sharding
    exact = None if call.exact is None else np.atleast_1d(call.exact)
    shape, listed = values.shape, [None] * values.ndim
    if sharding is not None and sharding.shape:
        shape, listed = tuple(sharding.shape), sharding.indices  # type: ignore[assignment]
    indices = [
        np.array(range(n) if x is None else x, np.int64) for n, x in zip(shape, listed, strict=True)
    ]
    return Piece(rank, values, exact, shape, indices, sharding)


def _without(shape: Sequence[int], axis: int) -> tuple[int, ...]:
    return (len(shape), *shape[:axis], *shape[axis + 1 :])


def joined(rank: int, calls: Sequence[Call], axis: int) -> Piece | None:
    """The calls end to end along the axis, if their other axes agree."""
    pieces = [_piece_of(rank, call) for call in calls]
    first = pieces[0]
    if len(pieces) == 1:
        return first
    kinds = {(_without(x.values.shape, axis), x.values.dtype) for x in pieces}
    if len(kinds) > 1 or axis >= first.values.ndim:
        return None
    starts = np.cumsum([0, *(piece.shape[axis] for piece in pieces)])
    indices, shape = list(first.indices), list(first.shape)
    indices[axis] = np.concatenate([x.indices[axis] + starts[at] for at, x in enumerate(pieces)])
    shape[axis] = int(starts[-1])
    values = np.concatenate([piece.values for piece in pieces], axis)
    exacts = [piece.exact for piece in pieces if piece.exact is not None]
    exact = np.concatenate(exacts, axis) if exacts else None
    return Piece(rank, values, exact, tuple(shape), indices, first.sharding)


def _assembled(pieces: Sequence[Piece]) -> Measured:
    """One mesh's DTensor, or one rank's plain tensor."""
    first = pieces[0]
    if first.sharding is None:
        return Measured(first.values, first.values if first.exact is None else first.exact)
    summands: dict[tuple[int, ...], NDArray[np.float64]] = {}
    for piece in pieces:
        summand = tuple(piece.sharding.summand if piece.sharding else ())
        values, exact = summands.setdefault(summand, np.zeros((2, *first.shape)))
        values[np.ix_(*piece.indices)] = piece.values
        exact[np.ix_(*piece.indices)] = piece.values if piece.exact is None else piece.exact
    values, exact = np.sum(list(summands.values()), axis=0)
    return Measured(values.astype(first.values.dtype), exact)


def wholes_of(tensors: Sequence[Sequence[Piece]]) -> list[Measured] | None:
    """The reference's tensors, which the same ranks hold in the same way.

    Its ranks' distinct pieces are stacked along the first axis. That need not be the true whole,
    since each piece of the larger world lies within one of them.
    """
    meshes: dict[tuple[int, ...], list[int]] = {}
    for at, piece in enumerate(tensors[0]):
        ranks = piece.sharding.mesh_ranks if piece.sharding else [piece.rank]
        meshes.setdefault(tuple(ranks), []).append(at)
    distinct: dict[tuple[bytes, ...], list[Measured]] = {}
    for members in meshes.values():
        parts = [_assembled([pieces[at] for at in members]) for pieces in tensors]
        distinct.setdefault(tuple(part.values.tobytes() for part in parts), parts)
    wholes = []
    for stack in zip(*distinct.values(), strict=True):
        if len({part.values.shape[1:] for part in stack}) > 1:
            return None
        wholes.append(Measured(*(np.concatenate(arrays) for arrays in zip(*stack, strict=True))))
    return wholes
