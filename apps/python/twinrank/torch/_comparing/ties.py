"""Finds the decisions that rounding could turn: ReLUs near 0, and near ties in a top-k.

Turning one changes a whole row by far more than rounding does. A run in which all of them are
turned shows which elements may change, and by how much.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .._private import Operator, tensors_in

#: What counts as near, in multiples of the operand's root-mean-square rounding error. A tie's is
#: wider, since the gap between two scores has the errors of both.
_NEAR_ZERO, _NEAR_TIE = 5, 8


class _NearZeros(NamedTuple):
    is_near: Any

    def flip(self, result: Any) -> None:
        """Only the shadow's backward pass sees this, so the run's later ties stay the same."""
        result.untyped_storage().turned_signs = (result > 0) ^ self.is_near


def relu_mask(result: Any) -> Any:
    """Positive where a ReLU passes the gradient. The run decides that, and not its shadow."""
    turned = getattr(result.untyped_storage(), "turned_signs", None)
    return (result if turned is None or turned.shape != result.shape else turned).double()


class _NearTies(NamedTuple):
    """The last choice of each row, and the runner-up."""

    is_near: Any
    last: Any
    runner_up: Any

    def flip(self, result: Any) -> None:
        indices = result[1]
        indices.copy_(torch.where(self.is_near & (indices == self.last), self.runner_up, indices))


def _rounding_error(x: Any, exact: Any) -> Any:
    return (x - exact).nan_to_num(0, 0, 0).square().mean().sqrt()


class Ties:
    def __init__(self, flips: bool) -> None:
        self._flips = flips
        self.count = 0

    def find(
        self, operator: Operator, args: Any, kwargs: Any, in_float64: Callable[[Any], Any]
    ) -> _NearZeros | _NearTies | None:
        """Counts the near ties of a call that is about to run, and returns any to be turned."""
        if operator.name not in ("relu", "relu_", "topk") or not tensors_in(args[0]):
            return None
        x = args[0]
        error = _rounding_error(x, in_float64(x))
        found: _NearZeros | _NearTies
        if operator.name == "topk":
            given = operator.by_name(args, kwargs)
            k, axis = given["k"], given["dim"]
            if x.dim() == 0 or not 0 < k < x.shape[axis]:
                return None
            scores, indices = (
                each.narrow(axis, k - 1, 2) for each in x.topk(k + 1, axis, given["largest"])
            )
            is_near = scores.double().diff(dim=axis).abs() < _NEAR_TIE * error
            found = _NearTies(is_near, *indices.split(1, axis))
        else:
            found = _NearZeros(x.abs() < _NEAR_ZERO * error)
        self.count += int(found.is_near.sum())
        return found if self._flips else None
