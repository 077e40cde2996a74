"""Matches the ranks' pieces of a tensor with the reference's whole: replicas, slices or sums."""

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._measured import Claim, Floats, Measured, finite, is_float, rounding_variance
from .pieces import Piece, joined, wholes_of
from .saved import Call
from .slices import Slices, find_slices

#: A tensor's calls, by rank.
Calls = Mapping[int, Sequence[Call]]


class Overlap(enum.Enum):
    """What the ranks that hold the same slice have."""

    REPLICAS = "replicas"
    SUM = "partial sums"
    MEAN = "terms of a mean"


class _Share(NamedTuple):
    """A slice of the whole, and its ranks."""

    place: tuple[Any, ...]
    pieces: list[Piece]

    def distinct(self) -> list[Piece]:
        by_value: dict[bytes, Piece] = {}
        for piece in self.pieces:
            by_value.setdefault(piece.values.tobytes(), piece)
        return list(by_value.values())

    def merged(self, overlap: Overlap) -> list[tuple[int, NDArray[Any]]]:
        if overlap == Overlap.REPLICAS:
            return [(piece.rank, piece.values) for piece in self.pieces]
        # A DTensor says which ranks' terms are summed. Otherwise equal ones are replicas.
        stated = {tuple(x.sharding.summand): x for x in self.pieces if x.sharding}
        terms = list(stated.values()) if len(stated) > 1 else self.distinct()
        total = np.sum([piece.values.astype(np.float64) for piece in terms], axis=0)
        total = total / len(terms) if overlap == Overlap.MEAN else total
        return [(terms[0].rank, total.astype(terms[0].values.dtype))]


@dataclass
class Layout:
    whole: Measured
    shares: list[_Share]
    #: How the slices are cut.
    words: list[str]

    @property
    def ranks(self) -> list[int]:
        return sorted(piece.rank for share in self.shares for piece in share.pieces)

    @property
    def covers_whole(self) -> bool:
        is_held = np.zeros(self.whole.values.shape, bool)
        for share in self.shares:
            is_held[share.place] = True
        return bool(is_held.all())

    @property
    def is_stated_partial(self) -> bool:
        sharding = self.shares[0].pieces[0].sharding
        return sharding is not None and bool(sharding.summand)

    @property
    def replicas_differ(self) -> bool:
        return any(len(share.distinct()) > 1 for share in self.shares)

    def describe(self, overlap: Overlap) -> str:
        sharding = self.shares[0].pieces[0].sharding
        words = [f"DTensor ({sharding.placements})"] if sharding else []
        is_shared = any(len(share.pieces) > 1 for share in self.shares)
        if is_shared and not (sharding and len(sharding.mesh_ranks) == len(self.ranks)):
            words.append(overlap.value)
        return " and ".join([*self.words, *words]) or "on one rank"

    def fit(self, overlap: Overlap, reference: NDArray[Any]) -> tuple[float, float]:
        """The factor that takes the reference nearest to the pieces, and the error without it."""
        pairs = [
            (finite(values).ravel(), finite(reference[share.place]).ravel())
            for share in self.shares
            for _, values in share.merged(overlap)
        ]
        own, wanted = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))
        squares = float(wanted @ wanted) or 1e-300
        return float(own @ wanted) / squares, float(np.linalg.norm(own - wanted)) / squares**0.5

    def best_overlap(self, factor: float = 1) -> Overlap:
        if self.is_stated_partial:
            return Overlap.SUM
        if not self.replicas_differ or not is_float(self.whole.values):
            return Overlap.REPLICAS
        expected = self.whole.expected * factor
        return min(Overlap, key=lambda overlap: self.fit(overlap, expected)[1])

    def claims(self, overlap: Overlap, expected: Floats, variances: Floats | None) -> list[Claim]:
        claims = []
        for share in self.shares:
            allowed = None if variances is None else variances[share.place]
            if allowed is not None and overlap != Overlap.REPLICAS:
                terms = (x.values for x in share.distinct())
                allowed = allowed + sum(4 * rounding_variance(finite(x), x.dtype) for x in terms)
            for rank, values in share.merged(overlap):
                claims.append(Claim(rank, values, expected[share.place], allowed))
        return claims

    def claims_of_equality(self) -> list[Claim]:
        """That each replica has the bits of the first."""
        return [
            Claim(piece.rank, piece.values, share.pieces[0].values.astype(np.float64), None)
            for share in self.shares
            for piece in share.pieces
        ]


def _pieces_of(tensors: Sequence[Calls], axis: int) -> list[list[Piece]] | None:
    """Only of the ranks that have all the tensors."""
    ranks = [rank for rank in tensors[0] if all(rank in calls for calls in tensors)]
    pieces = [[joined(rank, calls[rank], axis) for rank in ranks] for calls in tensors]
    if any(piece is None for each in pieces for piece in each):
        return None
    kept = [[x for x in each if x is not None and x.values.size > 0] for each in pieces]
    is_alike = len({tuple(x.values.shape for x in each) for each in kept}) == 1
    return kept if is_alike and kept[0] else None


def _with_same_axes(
    pieces: list[list[Piece]], wholes: list[Measured]
) -> tuple[list[list[Piece]], list[Measured]]:
    """One run may have flattened its tokens, or a parameter altogether."""
    first, axes = pieces[0][0], wholes[0].values.ndim
    if first.values.ndim == axes or first.sharding is not None:
        return pieces, wholes

    def flat(array: NDArray[Any]) -> tuple[int, ...]:
        return (-1,) if 1 in (first.values.ndim, axes) else (-1, array.shape[-1])

    return (
        [[piece.reshaped(*flat(piece.values)) for piece in each] for each in pieces],
        [Measured(*(array.reshape(flat(array)) for array in whole)) for whole in wholes],
    )


def _layout(pieces: Sequence[Piece], whole: Measured, slices: Slices) -> Layout:
    shares: dict[tuple[bytes, ...], _Share] = {}
    for piece, indices in zip(pieces, slices.indices, strict=True):
        place = tuple(each.tobytes() for each in indices)
        shares.setdefault(place, _Share(np.ix_(*indices), [])).pieces.append(piece)
    return Layout(whole, list(shares.values()), slices.words)


def reference_wholes(reference: Sequence[Calls], axis: int) -> list[Measured] | None:
    pieces = _pieces_of(reference, axis)
    return None if pieces is None else wholes_of(pieces)


def layouts(
    tested: Sequence[Calls], reference: Sequence[Calls], only_contiguous: bool = False
) -> Iterator[tuple[int, list[Layout]]]:
    """Each way to match tensors that are sliced alike, likeliest first, with the batch's axis."""
    has_micro_batches = any(len(x) > 1 for calls in (*tested, *reference) for x in calls.values())
    for axis in (0, 1) if has_micro_batches else (0,):
        pieces, wholes = _pieces_of(tested, axis), reference_wholes(reference, axis)
        if pieces is None or wholes is None or wholes[0].values.size == 0:
            continue
        if is_float(pieces[0][0].values) != is_float(wholes[0].values):
            continue
        pieces, wholes = _with_same_axes(pieces, wholes)
        for tries_cuts in (False,) if only_contiguous else (False, True):
            slices = find_slices(pieces, [whole.exact for whole in wholes], tries_cuts)
            if slices is None:
                break
            yield axis, [_layout(*pair, slices) for pair in zip(pieces, wholes, strict=True)]
            if not slices.words:
                break
