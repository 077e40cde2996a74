"""Run unmodified torch.distributed code on simulated ranks."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .._fixture import FilePath
from .._native import InputError
from ._fusion import fused
from ._job import Job, Results, require_supported_torch
from ._stand_ins import stand_in

__all__ = ["Results", "fused", "run", "stand_in"]


def _count_required_arguments(fn: Callable[..., Any]) -> int:
    if not callable(fn):
        raise InputError(f"fn is {fn!r:.60}; give the function that each rank is to run")
    for count in range(3):
        try:
            inspect.signature(fn).bind(*range(count))
        except TypeError:
            continue
        except ValueError:  # A built-in function, which has no signature.
            pass
        return count
    raise InputError(
        f"fn takes {inspect.signature(fn)}, but it can only be given the rank and the world's "
        "size; bind the rest with functools.partial"
    )


def run(
    fn: Callable[..., Any],
    world: int,
    *,
    cluster: FilePath | None = None,
    trace: FilePath | None = None,
    seed: int = 0,
    per_rank: Sequence[str] = (),
    save_trace: FilePath | None = None,
) -> Results:
    """Calls `fn()`, `fn(rank)` or `fn(rank, world)` on each rank, and gives what they return.

    Each rank is a thread, with no pretended GPU, and its default process group is ready.
    With a `cluster`, a preset's name or a TOML file, the results have an `estimate`, and `trace`
    names a file for its timeline. `seed` decides the order of the ranks' turns. `per_rank` names
    installed packages whose globals ranks must not share. `save_trace` names a file for the
    unpriced trace, which `twinrank.estimate` can price later.

    A deadlock or a mismatch raises `twinrank.Fault`. A rank's own exception is raised as it is.
    """
    count = _count_required_arguments(fn)
    script = getattr(inspect.getmodule(fn), "__file__", None)
    outputs = {"timeline": trace, "trace": save_trace}
    job = Job(world, {"cluster": cluster, "script": script}, outputs, seed, per_rank)
    require_supported_torch()
    from ._interpreter import SharedInterpreter

    return SharedInterpreter(job, lambda rank: fn(*(rank, job.world)[:count]), fn).run()
