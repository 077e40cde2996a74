"""Makes the runs that a comparison needs."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..._fixture import FilePath
from ..._native import InputError
from ..._parameters import whole_number
from ..._validation import Validation
from .._job import Capturing
from .placements import Placements
from .saved import SavedRank, read_ranks
from .verdict import Comparison

#: Rounding errors grow from step to step, and every step's tensors are kept.
DEFAULT_STEPS = 4

#: Runs the program on so many ranks.
RunWorld = Callable[[int, Capturing], None]


def _saved_by(
    run: RunWorld, world: int, steps: int | None, **settings: bool
) -> Sequence[SavedRank]:
    with tempfile.TemporaryDirectory() as folder:
        run(world, Capturing(Path(folder), steps, **settings))
        return read_ranks(Path(folder))


def compare_worlds(
    run: RunWorld,
    name: str,
    world: int,
    other: int | FilePath,
    steps: int | None,
    placements: Mapping[str, str],
) -> Validation:
    """`other` is the reference's world size, or the folder of a real job on `world` ranks."""
    stated, is_real = Placements(placements), isinstance(other, str | os.PathLike)
    steps = None if steps is None else whole_number("steps", steps, 1)
    if isinstance(other, str | os.PathLike):
        tested, reference_world = read_ranks(Path(other)), world
        name, subject = os.fspath(other), f"simulating {name}, against a real job"
        if len(tested) != world:
            raise InputError(
                f"{name} is from {len(tested)} ranks, and not {world}; simulate as many"
            )
    else:
        reference_world = whole_number("the world to compare with", other, 1, world)
        steps, subject = steps or DEFAULT_STEPS, f"a world of {reference_world} against the run"
        tested = _saved_by(run, world, steps)
    settings = {"is_reference": True, "follows_blocks": is_real}
    reference = _saved_by(run, reference_world, steps, **settings)
    comparison = Comparison(tested, reference, None, stated)
    if comparison.near_ties_may_explain:
        flipped = _saved_by(run, reference_world, steps, flips_ties=True, **settings)
        comparison = Comparison(tested, reference, flipped, stated)
    return comparison.validation(name, subject)
