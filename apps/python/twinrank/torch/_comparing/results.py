"""Has the judge assess each tensor of a run against the reference's."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ... import _native
from ..._measured import FEW_ELEMENTS, Floats, is_float, judge
from .allowances import Allowances
from .layouts import Layout, Overlap, layouts
from .placements import Placements
from .runs import Run
from .saved import Key

#: Values with a smaller relative error cannot have been matched with the wrong slices.
_SURELY_MATCHED = 0.3

#: A measured factor this close to a whole number, or to the inverse of one, is taken to be that.
_FACTOR_TOLERANCE = 0.05

_NOUNS = {
    "initial": "the initial value of {}",
    "input": "the input of {}",
    "output": "the output of {}",
    "output gradient": "the gradient of the output of {}",
    "gradient": "the gradient of {}",
    "parameter": "{} after the optimizer step",
}


def title_of(key: Key) -> str:
    return f"step {key.step}, {_NOUNS[key.kind].format(key.name + key.part)}"


@dataclass
class Result:
    key: Key
    judged: _native.Judged
    layout: str
    elements: int
    #: Whether a wrong verdict is sure. If not, a layout that was not recognised could explain it.
    is_certain: bool
    #: A fault that the judge's findings do not show.
    cause: str = ""
    #: For partial sums, judges each as the whole. That is right if an all-reduce was forgotten.
    as_replicas: Callable[[], _native.Judged] | None = None
    replicas_differ: bool = False
    covers_whole: bool = True
    #: Whether the true values are 0 but for rounding, as the gradient of a key's bias is.
    is_only_noise: bool = False
    #: Whether a step changed the parameter. In 16 bits, small updates are lost.
    has_moved: bool = False

    @property
    def is_wrong(self) -> bool:
        return self.judged.is_wrong


class Judging:
    def __init__(
        self, tested: Run, reference: Run, allowances: Allowances, stated: Placements
    ) -> None:
        self._tested, self._reference = tested, reference
        self._allowances, self._stated = allowances, stated
        self._world = len(tested.ranks)
        #: The gradients of outputs are this many times the reference's, since a rank's loss may
        #: be a mean over its own tokens only.
        self._loss_factor: float | None = None
        self._replicated_outputs: set[Key] = set()
        #: The reference's tensors that the run lacks, or has in shapes that are no slices of them.
        self.unmatched: list[Key] = []

    def initial_values(self) -> list[Result]:
        keys = [key for key in self._reference.keys if key.kind == "initial"]
        return [result for key in keys for result in self._best([key])]

    def step(self, step: int) -> list[Result]:
        self._allowances.begin_step()
        self._loss_factor = None
        results = []
        for key in self._reference.in_order(step):
            after = key._replace(kind="parameter")
            has_update = key.kind == "gradient" and all(
                run.calls(after) for run in (self._reference, self._tested)
            )
            results += self._best([key, after] if has_update else [key])
        return sorted(results, key=lambda result: result.key.kind == "parameter")

    def _best(self, keys: list[Key]) -> list[Result]:
        """The results with the first layout that passes, or else with the nearest."""
        attempts = []
        for found, results in self._attempts(keys):
            attempts.append((found, results))
            if not any(result.is_wrong for result in results):
                attempts = attempts[-1:]
                break
        if not attempts and len(keys) > 1:
            # A DTensor's gradient may have other placements than its parameter.
            return [result for key in keys for result in self._best([key])]
        if not attempts:
            self.unmatched.append(keys[0])
            return []
        found, results = min(attempts, key=lambda x: sum(r.judged.relative_error for r in x[1]))
        self._learn_from(results[-1], found[-1])
        return results

    def _attempts(self, keys: list[Key]) -> Iterator[tuple[list[Layout], list[Result]]]:
        tested, reference = (
            [run.calls(key) for key in keys] for run in (self._tested, self._reference)
        )
        is_statable = keys[0].kind not in ("input", "output gradient")
        stated = self._stated.find(keys[0].name) if is_statable else None
        only_contiguous = stated is not None and stated.axis is not None
        for axis, found in layouts(tested, reference, only_contiguous):
            if stated is not None:
                stated.require_axis(keys[0].name, found[0])
            allowed: list[Floats | None] = [None] * len(keys)
            if is_float(found[0].whole.values) and keys[0].kind != "initial":
                allowed[:] = self._allowances.variances(keys, axis, found)
            overlap = stated and stated.overlap
            tensors = zip(keys, found, allowed, strict=True)
            yield found, [self._result(*each, overlap) for each in tensors]

    def _result(
        self, key: Key, layout: Layout, variances: Floats | None, stated: Overlap | None
    ) -> Result:
        if key.kind in ("initial", "parameter"):
            return self._parameter(key, layout, variances)
        factor = self._factor_for(layout) if key.kind == "output gradient" else 1
        expected = layout.whole.expected * factor
        variances = None if variances is None else variances * factor**2

        def judged_as(overlap: Overlap) -> _native.Judged:
            return judge(title_of(key), self._world, layout.claims(overlap, expected, variances))

        overlap = stated or layout.best_overlap(factor)
        judged, size = judged_as(overlap), layout.whole.values.size
        result = Result(key, judged, layout.describe(overlap), size, key.kind == "gradient")
        if key.kind == "input":
            result.covers_whole = layout.covers_whole
        elif key.kind == "output":
            is_near = judged.relative_error < _SURELY_MATCHED and size >= 2 * FEW_ELEMENTS
            result.is_certain = stated is not None or (is_near and not self._allowances.allows_ties)
        result.replicas_differ = layout.replicas_differ
        result.is_only_noise = judged.is_wrong and layout.whole.relative_error > 1
        is_stated = stated or (layout.is_stated_partial and key.kind != "output")
        if overlap == Overlap.REPLICAS or is_stated:
            return result
        is_gradient_of_replicas = key._replace(kind="output") in self._replicated_outputs
        if judged.is_wrong and (key.kind == "gradient" or judged.factor is None):
            result.judged, result.cause = judged_as(Overlap.REPLICAS), "the replicas differ"
            result.layout = layout.describe(Overlap.REPLICAS)
        elif key.kind != "output gradient" or is_gradient_of_replicas:
            result.as_replicas = functools.partial(judged_as, Overlap.REPLICAS)
        return result

    def _parameter(self, key: Key, layout: Layout, variances: Floats | None) -> Result:
        expected = (
            layout.whole.values.astype(np.float64) if variances is None else layout.whole.expected
        )
        claims = layout.claims(Overlap.REPLICAS, expected, variances)
        judged, cause = judge(title_of(key), self._world, claims), ""
        if layout.replicas_differ:
            cause = "the replicas differ"
            if not judged.is_wrong:
                judged = judge(title_of(key), self._world, layout.claims_of_equality())
        result = Result(key, judged, layout.describe(Overlap.REPLICAS), expected.size, True, cause)
        now, before = self._tested.calls(key), self._tested.calls(key.before_step())
        result.has_moved = any(
            not np.array_equal(now[rank][0].values, before[rank][0].values)
            for rank in now.keys() & before.keys()
        )
        return result

    def _factor_for(self, layout: Layout) -> float:
        if self._loss_factor is not None:
            return self._loss_factor
        factor = abs(layout.fit(layout.best_overlap(), layout.whole.expected)[0]) or 1.0
        whole = round(factor) if factor > 1 else 1 / round(1 / factor)
        return whole if abs(factor / whole - 1) < _FACTOR_TOLERANCE else factor

    def _learn_from(self, result: Result, layout: Layout) -> None:
        kind = result.key.kind
        if kind == "output gradient" and self._loss_factor is None and not result.is_wrong:
            self._loss_factor = (
                self._factor_for(layout) if result.elements >= FEW_ELEMENTS else None
            )
        if kind == "output" and is_float(layout.whole.values):
            if result.judged.relative_error < _SURELY_MATCHED:
                self._allowances.note_output(layout, layout.best_overlap())
            if not layout.replicas_differ:
                self._replicated_outputs.add(result.key)
        if kind == "parameter" and not result.is_wrong:
            self._allowances.note_parameter(layout)
