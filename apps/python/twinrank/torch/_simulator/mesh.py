"""The world as a device mesh, worked out from the groups that a script makes."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple


class Axis(NamedTuple):
    stride: int
    size: int

    def index_of(self, rank: int) -> int:
        return rank // self.stride % self.size

    def moved(self, rank: int, index: int) -> int:
        """The rank that differs from this one only in having that index on the axis."""
        return rank + (index - self.index_of(rank)) * self.stride


class Mesh:
    def __init__(self, world: int) -> None:
        self._world = world
        #: The strides of the axes, and the world's size. Each divides the next.
        self._cuts = {1, world}

    def add_cut(self, stride: int) -> None:
        """Unless it fits no mesh with the axes so far."""
        if stride > 0 and all(max(cut, stride) % min(cut, stride) == 0 for cut in self._cuts):
            self._cuts.add(min(stride, self._world))

    def add_group(self, members: Sequence[int]) -> None:
        stride = members[1] - members[0] if len(members) > 1 else 0
        span = stride * len(members)
        is_even = stride > 0 and members[-1] - members[0] == span - stride
        if is_even and self._world % span == 0 and members[0] % span < stride:
            self.add_cut(stride)
            self.add_cut(span)

    def axes(self) -> list[Axis]:
        return [Axis(low, high // low) for low, high in itertools.pairwise(sorted(self._cuts))]

    def axes_between(self, pairs: Iterable[tuple[int, int]]) -> list[Axis]:
        """Those on which the two ranks of any pair differ."""
        pairs = list(pairs)
        return [x for x in self.axes() if any(x.index_of(a) != x.index_of(b) for a, b in pairs)]


def count_of(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def ranks_along(axes: Sequence[Axis]) -> Iterator[int]:
    """All that differ from rank 0 only on those axes."""
    return map(sum, itertools.product(*(range(0, x.size * x.stride, x.stride) for x in axes)))
