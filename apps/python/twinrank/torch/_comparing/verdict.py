"""Compares two runs step by step, and writes the verdict."""

import collections
from collections.abc import Sequence

from ... import _native
from ..._native import InputError
from ..._validation import Validation
from .allowances import Allowances
from .blame import first_wrong
from .placements import Placements
from .renaming import renamed
from .results import Judging, Result, title_of
from .runs import Run
from .saved import Key, SavedRank

_MOST_NAMED = 3


def _some(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _MOST_NAMED
    return ", ".join(distinct[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


class Comparison:
    def __init__(
        self,
        tested: Sequence[SavedRank],
        reference: Sequence[SavedRank],
        flipped: Sequence[SavedRank] | None,
        stated: Placements,
    ) -> None:
        self._reference = Run(reference)
        self._tested = Run(renamed(tested, reference), self._reference)
        if not any(key.kind in ("output", "gradient") for key in self._reference.keys):
            raise InputError(
                "the script called no module and no optimizer, so there is nothing to "
                "compare; use twinrank.validate_function for a plain function"
            )
        stated.require_used({key.name for key in self._reference.keys})
        self._allowances = Allowances(
            self._reference, Run(flipped) if flipped else None, len(tested)
        )
        self._judging = Judging(self._tested, self._reference, self._allowances, stated)
        self._results = self._judging.initial_values()
        self._blamed = next((result for result in self._results if result.is_wrong), None)
        self._inputs: list[Result] = []
        self._steps = 0
        while self._blamed is None and self._steps < min(self._tested.steps, self._reference.steps):
            self._steps += 1
            self._add_step(self._judging.step(self._steps))
        if self._blamed is None and all(x.key.kind in ("initial", "input") for x in self._results):
            raise InputError(
                "no tensor of one run could be matched with one of the other; build the same "
                "modules from the same seed on either world"
            )

    @property
    def near_ties_may_explain(self) -> bool:
        is_computed = self._blamed is not None and self._blamed.key.kind != "initial"
        return is_computed and any(saved.near_ties for saved in self._reference.ranks)

    def validation(self, name: str, subject: str) -> Validation:
        at = next(
            (at for at, x in enumerate(self._results) if x is self._blamed), len(self._results)
        )
        unconfirmed = [x for x in self._results[:at] if x.is_wrong]
        reported = [x for x in self._results[:at] if not x.is_wrong] + self._results[at:]
        notes = [self._headline(self._blamed)] if self._blamed else []
        if later := sum(result.is_wrong for result in self._results[at + 1 :]):
            notes.append(f"{later} later tensors are wrong too; the JSON and the page list them")
        notes += self._notes_on_matching(reported, [x.key for x in unconfirmed])
        notes += self._notes_on_limits()
        judged = [result.judged for result in reported]
        return Validation(
            _native.report_judged(name, subject, len(self._tested.ranks), judged, notes)
        )

    def _add_step(self, results: list[Result]) -> None:
        self._results += results
        self._blamed = first_wrong(results)
        first_module = next(iter(self._reference.modules), None)
        self._inputs = [x for x in results if x.key.kind == "input" and x.key.name == first_module]
        if self._blamed is not None and self._blamed.key.kind == "output":
            self._blamed = next((x for x in self._inputs if x.is_wrong), self._blamed)

    def _headline(self, blamed: Result) -> str:
        key, cause = blamed.key, f": {blamed.cause}" if blamed.cause else ""
        if key.kind == "initial":
            return (
                f"the runs do not build the same model, since {key.name} starts from other values"
                f"{cause}; seed every rank alike and shard one whole model, or load a checkpoint"
            )
        what = f"{title_of(key)} ({blamed.layout}){cause}"
        if (consumer := self._consumer_of(key)) is not None:
            what = f"the backward pass of {consumer}. It gives {what.partition(', ')[2]}"
        if key.kind == "input" or not all(result.covers_whole for result in self._inputs):
            how = "has other values" if key.kind == "input" else "is only a part of the reference's"
            return (
                f"the runs do not take the same global batch in step {key.step}, since the model's "
                f"input {how}; draw one batch on either world, and give each rank its slice"
            )
        random = [name for saved in self._reference.ranks for name in saved.random_modules]
        if random and key.kind == "output" and self._is_after(key.name, random[0]):
            return (
                f"dropout differs between the runs, since {random[0]} draws random numbers; set "
                "its probability to 0 for the comparison"
            )
        return f"first wrong: {what}"

    def _is_after(self, module: str, other: str) -> bool:
        outputs = [key.name for key in self._reference.keys if key.kind == "output"]
        return other not in outputs or outputs.index(module) >= outputs.index(other)

    def _consumer_of(self, key: Key) -> str | None:
        module = self._reference.modules.get(key.name)
        return module.consumer if module and key.kind == "output gradient" else None

    def _notes_on_matching(self, reported: Sequence[Result], unconfirmed: list[Key]) -> list[str]:
        layouts = collections.defaultdict(list)
        for result in reported:
            if result.key.kind in ("output", "gradient") and not result.is_wrong:
                layouts[result.layout].append(result.key.name)
        notes = [f"{layout}: {_some(names)}" for layout, names in layouts.items()]
        for what, keys in (
            (
                "not compared, since the runs have no such tensors in common",
                self._judging.unmatched,
            ),
            ("not matched, but nothing that follows from them is wrong", unconfirmed),
        ):
            if keys:
                notes.append(f"{what}: {_some([title_of(x).partition(', ')[2] for x in keys])}")
        return notes

    def _notes_on_limits(self) -> list[str]:
        ranks, notes = [*self._tested.ranks, *self._reference.ranks], []
        if any(saved.nameless_parameters for saved in ranks):
            notes.append(
                "the optimizer has tensors that are no module's parameters, such as master "
                "copies; those and their gradients show only in the next step's outputs"
            )
        if left_out := [name for saved in ranks for name in saved.left_out]:
            notes.append(f"not saved, since max_bytes was reached: {_some(left_out)}")
        if unshadowed := [name for saved in ranks for name in saved.unshadowed]:
            notes.append(f"rounding was not measured in: {_some(unshadowed)}")
        if self._allowances.allows_ties:
            notes.append("near ties in ReLUs or top-k may go either way, which blunts the test")
        if self._tested.steps != self._reference.steps:
            notes.append(
                f"the run has {self._tested.steps} steps, the reference {self._reference.steps}"
            )
        return [*notes, f"steps compared: {self._steps}"]
