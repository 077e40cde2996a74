"""The results of a small collective, of whose members only some have run.

Each other member is taken to give what the nearest one before it gave.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._dtypes import numpy_dtype
from ..._native import Reduction
from .messages import Payload, StandIn

#: By each present member's index, the call's arguments, of which the first is its payload.
Contributions = dict[int, Sequence[Any]]


def _repeats(contributions: Contributions, size: int) -> list[tuple[Sequence[Any], int]]:
    """Each present member's arguments, and how many members it stands for."""
    indices = sorted(contributions)
    bounds = itertools.pairwise([0, *indices[1:], size])
    return [
        (contributions[at], end - start) for at, (start, end) in zip(indices, bounds, strict=True)
    ]


def _values(payload: Payload) -> NDArray[Any]:
    assert payload.data is not None
    return np.frombuffer(payload.data, numpy_dtype(payload.dtype)).reshape(payload.shape)


def _reduced(contributions: Contributions, size: int) -> NDArray[Any]:
    repeats = _repeats(contributions, size)
    first, reduction = repeats[0][0][:2]
    dtype = numpy_dtype(first.dtype)
    wide = np.int64 if dtype.kind in "iu" else np.float64
    values = np.stack([_values(arguments[0]).astype(wide) for arguments, _ in repeats])
    counts = np.array([count for _, count in repeats]).reshape(-1, *[1] * (values.ndim - 1))
    with np.errstate(all="ignore"):
        total: NDArray[Any] = {
            Reduction.sum: lambda: (values * counts).sum(0),
            Reduction.mean: lambda: (values * counts).sum(0) / size,
            Reduction.max: lambda: values.max(0),
            Reduction.min: lambda: values.min(0),
            Reduction.product: lambda: (values**counts).prod(0),
        }[reduction]()
        return total.astype(dtype)


def _exchanged(contributions: Contributions, size: int, index: int, expected: Any) -> bytes | None:
    parts: list[bytes] = []
    for (payload, sent, _), count in _repeats(contributions, size):
        start = sum(sent[:index])
        if any(rows != sent[index] for rows in expected[len(parts) : len(parts) + count]):
            return None
        parts += [_values(payload)[start : start + sent[index]].tobytes()] * count
    return b"".join(parts)


def result_of(
    operation: str, own: Sequence[Any], index: int, size: int, contributions: Contributions
) -> memoryview | StandIn:
    """For the member with that index, whose arguments are `own`."""
    if operation == "broadcast":
        contributions = {at: each for at, each in contributions.items() if at == own[1]}
    payloads = [arguments[0] for arguments in contributions.values()]
    if not payloads or any(payload.data is None for payload in payloads):
        return StandIn(None)
    data: bytes | None
    if operation == "broadcast":
        data = bytes(payloads[0].data)
    elif operation == "all_gather":
        data = b"".join(bytes(x[0].data) * count for x, count in _repeats(contributions, size))
    elif operation == "all_to_all":
        data = _exchanged(contributions, size, index, own[2])
    else:
        total = _reduced(contributions, size)
        data = (total[index] if operation == "reduce_scatter" else total).tobytes()
    if data is None:
        return StandIn(None)
    return memoryview(data) if all(x.is_computed for x in payloads) else StandIn(memoryview(data))
