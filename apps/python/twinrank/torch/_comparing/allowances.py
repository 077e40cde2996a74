"""What rounding may do to each tensor of a training run, beyond the reference's own error."""

import collections
import re
import statistics

import numpy as np

from ..._measured import FEW_ELEMENTS, Floats, Measured, finite, rounding_variance, spread
from .layouts import Layout, Overlap, reference_wholes
from .runs import Run
from .saved import Key

#: If two runs' outputs differ by less than this share of their error against float64, the runs
#: decide their near ties alike.
_SAME_FORWARD = 0.02
#: An element's error of so many times the usual one still passes, and a later step may meet it
#: undiluted, since an embedding copies its rows.
_OUTLIER = 16
#: An output may have so many times the usual relative error of the step before.
_INHERITED_ERROR = 2
#: Fewer elements than this do not tell a wrong scale from noise.
_ENOUGH_TO_SCALE = 1024
#: Near ties may scale a gradient by this much, plus a multiple of what turning them all does.
_SCALE_OF_TIES, _SCALE_OF_TIES_MARGIN = 0.03, 2


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values)))) if values.size else 0.0


def _is_scaled(layout: Layout, exact: Floats, flipped: Floats) -> bool:
    """Ties add noise, so they do not excuse a gradient that is too large or too small."""
    if exact.size < _ENOUGH_TO_SCALE or not exact.any():
        return False
    own = abs(layout.fit(layout.best_overlap(), exact)[0] - 1)
    of_ties = abs(np.vdot(flipped - exact, exact) / np.vdot(exact, exact))
    return bool(own > _SCALE_OF_TIES + _SCALE_OF_TIES_MARGIN * of_ties)


def _without_numbers(key: Key) -> Key:
    return key._replace(name=re.sub(r"\d+", "", key.name))


def _changes_of_rows(reference: Run, flipped: Run) -> dict[Key, float]:
    """The most that ties change a row, relative to its tensor, in any layer or expert.

    The ties that were all turned may cancel in a row, or may have spared one expert.
    """
    changes: dict[Key, float] = collections.defaultdict(float)
    for key in (each for each in reference.keys if each.kind in ("gradient", "parameter")):
        before, after = (reference_wholes([run.calls(key)], 0) for run in (reference, flipped))
        if not before or not after or before[0].exact.shape != after[0].exact.shape:
            continue
        if before[0].relative_error < 1:
            exact = finite(before[0].exact)
            squares = np.square(finite(after[0].exact) - exact).reshape(len(exact), -1)
            change = float(np.sqrt(squares.mean(1).max())) / (_rms(exact) or np.inf)
            changes[_without_numbers(key)] = max(changes[_without_numbers(key)], change)
    return changes


def _largest_update(reference: Run, parameter: Key) -> float:
    """The most that the step changed any element."""
    earlier, largest = reference.calls(parameter.before_step()), 0.0
    for rank, (call,) in reference.calls(parameter).items():
        if rank in earlier and earlier[rank][0].values.shape == call.values.shape:
            new, old = (
                finite(x.values if x.exact is None else x.exact) for x in (call, earlier[rank][0])
            )
            largest = max(largest, float(np.abs(new - old).max(initial=0)))
    return largest


class Allowances:
    """Earlier tensors' errors widen what later ones are allowed, so ask in computing order."""

    def __init__(self, reference: Run, flipped: Run | None, world: int) -> None:
        """In `flipped`, the reference decided every near tie the other way."""
        self._reference, self._flipped, self._world = reference, flipped, world
        initial = (
            x
            for key in reference.keys
            if key.kind == "initial"
            for x in reference.calls(key).values()
        )
        sizes = [_rms(finite(calls[0].values)) for calls in initial if calls[0].values.ndim > 1]
        self._usual_weight = statistics.median(sizes or [0])
        self._changes_of_rows = _changes_of_rows(reference, flipped) if flipped else {}
        self._relative_errors: list[float] = []
        self._update_variances: dict[Key, Floats] = {}
        self._largest_updates: dict[Key, float] = {}
        #: The latest gradient that was asked about, with its variances.
        self._gradient: tuple[Measured, Floats] | None = None
        #: How many times further from float64 the parameters have moved than the reference's.
        self._drift = self._next_drift = 1.0
        #: The usual relative error of the step before.
        self._earlier_error = 0.0
        self._forward_differs = False

    @property
    def allows_ties(self) -> bool:
        return self._flipped is not None and self._forward_differs

    def begin_step(self) -> None:
        self._drift, self._earlier_error = self._next_drift, self._usual_error
        self._relative_errors = []

    def variances(self, keys: list[Key], axis: int, layouts: list[Layout]) -> list[Floats]:
        """Of one tensor, or of a gradient and its parameter after the step."""
        wholes = [layout.whole for layout in layouts]
        results = [whole.variances(self._usual_error) * self._drift**2 for whole in wholes]
        if keys[0].kind == "output":
            # The parameters' errors are lost in most modules' own rounding, but not in an
            # embedding, which rounds nothing.
            size = max(_rms(finite(wholes[0].exact)), self._usual_weight)
            inherited = _INHERITED_ERROR * size * self._earlier_error * self._drift
            results[0] = results[0].clip(min=inherited**2)
        if self._flipped is not None and self._forward_differs:
            flipped = reference_wholes([self._flipped.calls(key) for key in keys], axis) or []
            for key, variances, layout, other in zip(keys, results, layouts, flipped, strict=False):
                if other.exact.size == variances.size:
                    variances += self._of_ties(
                        key, layout, finite(other.exact).reshape(variances.shape)
                    )
        if keys[0].kind == "gradient":
            # A reduction rounds at each of its hops.
            exact = finite(wholes[0].exact)
            terms = np.maximum(np.abs(exact), _rms(exact))
            results[0] += self._world * rounding_variance(terms, wholes[0].values.dtype)
            self._gradient = wholes[0], results[0]
        if keys[-1].kind == "parameter" and self._gradient is not None:
            update = self._update_variance(keys[-1], *self._gradient)
            results[-1] += update if update.shape == results[-1].shape else update.max()
        return results

    def note_output(self, layout: Layout, overlap: Overlap) -> None:
        """For an output that was matched."""
        whole = layout.whole
        if whole.values.size >= FEW_ELEMENTS:
            self._relative_errors.append(whole.relative_error)
            distance = layout.fit(overlap, whole.values)[1]
            self._forward_differs |= distance > _SAME_FORWARD * whole.relative_error

    def note_parameter(self, layout: Layout) -> None:
        """For a parameter that passed after a step. Later tensors inherit its error."""
        whole = layout.whole
        claims = layout.claims(Overlap.REPLICAS, finite(whole.exact), None)
        errors = np.concatenate([(finite(x.values) - x.expected).ravel() for x in claims])
        own = max(_rms(errors), float(np.abs(errors).max()) / _OUTLIER)
        # An error does not show if it is lost in the forward pass's own rounding. A bias that
        # starts at 0 is measured against the weights for that.
        size = np.array(max(_rms(finite(whole.exact)), self._usual_weight))
        lost = max(size * self._usual_error, np.sqrt(rounding_variance(size, whole.values.dtype)))
        if usual := max(_rms(whole.errors), float(lost)):
            self._next_drift = max(self._next_drift, own / usual)

    @property
    def _usual_error(self) -> float:
        return statistics.median(self._relative_errors or [0])

    def _of_ties(self, key: Key, layout: Layout, flipped: Floats) -> Floats | float:
        """The variances that near ties add, given the tensor of a run that turned them all."""
        exact = finite(layout.whole.exact)
        if key.kind == "gradient" and _is_scaled(layout, exact, flipped):
            return 0
        change = self._changes_of_rows.get(_without_numbers(key), 0) * _rms(exact)
        return spread(flipped - exact).clip(min=change**2 / 2)

    def _update_variance(self, key: Key, gradient: Measured, variances: Floats) -> Floats:
        """Adam divides by the gradient's size, so where that is only noise, so is the update."""
        size = np.abs(finite(gradient.exact))
        share = np.minimum(np.sqrt(variances) / np.maximum(size, 1e-100), 1)
        # The rows of an embedding that no token used have no noise.
        share[(size == 0) & (gradient.errors == 0)] = 0
        if key not in self._largest_updates:
            self._largest_updates[key] = _largest_update(self._reference, key)
        total = np.square(share * self._largest_updates[key])
        earlier = self._update_variances.get(key._replace(step=key.step - 1))
        if earlier is not None and earlier.shape == total.shape:
            total += earlier
        self._update_variances[key] = total
        return total
