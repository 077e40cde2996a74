"""Works out which ranks can stand for which, by running a few more and comparing them."""

from collections.abc import Callable, Iterable, Sequence

from ..._native import RankDifference
from .mesh import Axis, Mesh, ranks_along

#: A rank with at most this much more work or memory than its representative counts as alike.
TOLERANCE = 0.03
#: The most representatives that are run for ranks whose work differs, and whose calls differ.
_MOST_FOR_WORK, _MOST_FOR_CALLS = 64, 256


def _ranks_text(ranks: Iterable[int]) -> str:
    listed = sorted(ranks)
    shown = listed if len(listed) <= 8 else [*listed[:3], "...", listed[-1]]
    count = f" ({len(listed)} in all)" if len(listed) > 8 else ""
    return f"rank{'s' * (len(listed) != 1)} {', '.join(map(str, shown))}{count}"


def _excess(difference: RankDifference) -> float:
    return max(difference.more_time, difference.more_memory)


class Roster:
    def __init__(
        self,
        world: int,
        mesh: Mesh,
        pipeline: Sequence[Axis],
        run: Callable[[Iterable[int]], None],
        compare: Callable[[int, int], RankDifference],
    ) -> None:
        """The ranks along the `pipeline` axes have run. `run` skips any rank that has."""
        self._world, self._run, self._compare = world, run, compare
        #: For each axis, how many of its first indices differ. The last stands for the rest.
        self._distinct = {axis: axis.size if axis in pipeline else 1 for axis in mesh.axes()}
        #: The ranks that stand only for themselves, whatever their indices.
        self.exceptions: set[int] = set()
        self._checked: list[int] = []
        self.warnings: list[str] = []

    def representative_of(self, rank: int) -> int:
        return rank if rank in self.exceptions else self._by_axes(rank)

    def check(self, suspects: Sequence[int], requested: Sequence[int]) -> None:
        """A rank of `--ranks` stands for itself if it differs at all, a suspect if by much."""
        probes = self._probes()
        self._run([*probes, *suspects, *requested])
        for probe in probes:
            while self._differs(probe, self._by_axes(probe)) and self._refine(probe):
                pass
        self._checked = sorted({*probes, *suspects, *requested} - set(self._representatives()))
        for rank in self._checked:
            difference = self._compare(rank, self._by_axes(rank))
            is_larger = _excess(difference) > TOLERANCE
            is_apart = (
                not difference.is_identical if rank in requested else is_larger and rank in suspects
            )
            if is_apart or not difference.communicates_alike:
                self.exceptions.add(rank)
            elif is_larger:
                self.warnings.append(
                    f"rank {rank} has {_excess(difference):.0%} more work or memory than rank "
                    f"{self._by_axes(rank)}, which stands for it, so the prediction may be low; "
                    f"add --ranks {rank}"
                )

    def assumptions(self) -> list[str]:
        own = {*self._representatives(), *self.exceptions}
        if len(own) == self._world:
            return []
        lines = [f"{_ranks_text(own)} ran, standing for all {self._world} ranks"]
        if checked := [rank for rank in self._checked if rank not in own]:
            differences = [self._compare(rank, self._by_axes(rank)) for rank in checked]
            most = max(abs(x) for each in differences for x in (each.more_time, each.more_memory))
            outcome = f"the same calls, and kernels and memory within {max(most, 0.001):.1%}"
            if all(each.is_identical for each in differences):
                outcome = "exactly the same"
            lines.append(f"that was checked on {_ranks_text(checked)}: {outcome}")
        return lines

    def _by_axes(self, rank: int) -> int:
        return sum(
            min(x.index_of(rank), count - 1) * x.stride for x, count in self._distinct.items()
        )

    def _representatives(self) -> list[int]:
        return sorted(ranks_along([Axis(x.stride, count) for x, count in self._distinct.items()]))

    def _probes(self) -> list[int]:
        """The last rank, and one of the first stage that is neither first nor last on any axis."""
        free = [axis for axis, count in self._distinct.items() if count == 1]
        second = sum(axis.stride for axis in free)
        return list(dict.fromkeys([self._world - 1, second])) if free else []

    def _differs(self, rank: int, other: int) -> bool:
        difference = self._compare(rank, other)
        return not difference.communicates_alike or _excess(difference) > TOLERANCE

    def _refine(self, probe: int) -> bool:
        """Tells more indices apart on each axis that makes the probe differ, if there is one."""
        base, before = self._by_axes(probe), dict(self._distinct)
        for axis in before:
            if (variant := axis.moved(base, axis.index_of(probe))) != base:
                self._refine_axis(axis, base, variant)
        self._run(self._representatives())
        return self._distinct != before

    def _refine_axis(self, axis: Axis, base: int, variant: int) -> None:
        second, count = axis.moved(base, 1), self._distinct[axis]
        self._run([variant, second])
        if self._differs(variant, base):
            is_only_first = count == 1 and not self._differs(variant, second)
            wanted = 2 if is_only_first else axis.size
            is_work = self._compare(variant, base).communicates_alike
            total = len(self._representatives()) // count * wanted
            if total <= (_MOST_FOR_WORK if is_work else _MOST_FOR_CALLS):
                self._distinct[axis] = wanted
