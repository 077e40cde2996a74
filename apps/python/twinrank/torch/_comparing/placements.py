"""The layouts that a user states for plain tensors, in DTensor's words."""

import fnmatch
import re
from collections.abc import Mapping
from typing import NamedTuple

from ..._native import InputError
from .layouts import Layout, Overlap


class Placement(NamedTuple):
    overlap: Overlap
    #: For a Shard.
    axis: int | None = None

    def require_axis(self, name: str, layout: Layout) -> None:
        shape = layout.whole.values.shape
        own = layout.shares[0].pieces[0].shape
        if self.axis is not None and not (
            -len(shape) <= self.axis < len(shape) and own[self.axis] < shape[self.axis]
        ):
            raise InputError(
                f"{name} is stated to be Shard({self.axis}), but a rank has {list(own)} of "
                f"{list(shape)}; state the axis that is divided"
            )


def _parsed(pattern: str, text: str) -> Placement:
    found = re.fullmatch(
        r"(replicate|partial)(?:\(\))?|shard\((?:dim=)?(-?\d{1,2})\)", text.lower()
    )
    if not found:
        raise InputError(
            f"the placement of {pattern!r:.60} is {text!r:.40}; "
            "give Replicate, Partial or Shard(AXIS)"
        )
    overlap = Overlap.SUM if found[1] == "partial" else Overlap.REPLICAS
    return Placement(overlap, None if found[2] is None else int(found[2]))


class Placements:
    """By patterns of the names of parameters, and of modules for their outputs."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._stated = {name: _parsed(name, str(text).strip()) for name, text in texts.items()}

    def find(self, name: str) -> Placement | None:
        matching = (x for pattern, x in self._stated.items() if fnmatch.fnmatchcase(name, pattern))
        return next(matching, None)

    def require_used(self, names: set[str]) -> None:
        for pattern in self._stated:
            if not any(fnmatch.fnmatchcase(name, pattern) for name in names):
                raise InputError(
                    f"the placement's pattern {pattern!r:.60} matches no module or parameter; "
                    f"the names are such as {', '.join(sorted(names)[:3])}"
                )
