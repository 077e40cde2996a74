"""Run unmodified torch.distributed code on simulated ranks."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._fixture import FilePath
from .._native import InputError
from .._parameters import whole_number
from .._saving import rank_and_world_size
from .._validation import Validation
from ._fusion import fused
from ._job import Capturing, Job, Results, require_supported_torch
from ._stand_ins import stand_in

__all__ = ["Results", "capture", "compare", "fused", "run", "stand_in"]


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
    outputs = {"timeline": trace, "trace": save_trace}
    return _run_job(
        fn, Job(world, {"cluster": cluster, "script": _file_of(fn)}, outputs, seed, per_rank)
    )


def _file_of(fn: Callable[..., Any]) -> str | None:
    return getattr(inspect.getmodule(fn), "__file__", None)


def _run_job(fn: Callable[..., Any], job: Job) -> Results:
    count = _count_required_arguments(fn)
    require_supported_torch()
    from ._interpreter import SharedInterpreter

    return SharedInterpreter(job, lambda rank: fn(*(rank, job.world)[:count]), fn).run()


def compare(
    fn: Callable[..., Any],
    world: int,
    compare_with: int | FilePath = 1,
    *,
    steps: int | None = None,
    placements: Mapping[str, str] | None = None,
) -> Validation:
    """Runs `fn` as `run` does on two worlds, and names the first tensor that differs.

    `compare_with` is the smaller world's size, or a folder that `capture` wrote on a real job of
    `world` ranks. `fn` is stopped after `steps` optimizer steps, by default 4. `placements` states
    layouts by patterns of names, as in {"*.down_proj": "Partial"}.
    """
    require_supported_torch()
    from ._comparing.worlds import compare_worlds

    def run_world(size: int, capturing: Capturing) -> None:
        job = Job(size, {"cluster": None, "script": _file_of(fn)}, {}, 0, ())
        job.capturing = capturing
        _run_job(fn, job)

    name = getattr(fn, "__name__", "the function")
    world = whole_number("world", world, 1)
    return compare_worlds(run_world, name, world, compare_with, steps, placements or {})


def capture(
    folder: FilePath, include: str | Sequence[str] = "*", max_bytes: int = 1 << 30
) -> contextlib.AbstractContextManager[None]:
    """On a real job, saves this rank's tensors of the training steps inside the `with` block.

    `include` has patterns of the names of modules and parameters, such as "layers.0.*". The tensors
    wait in the host's memory until the block ends, and those beyond `max_bytes` are left out.
    """
    from ._comparing.capture import Selection
    from ._comparing.saving import block

    patterns = [include] if isinstance(include, str) else list(include)
    selection = Selection(patterns, whole_number("max_bytes", max_bytes, 1))
    return block(Path(folder).absolute(), *rank_and_world_size(), selection)
