"""What torch keeps once a process, under private names."""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .._job import MOST_RANKS
from .._patching import Patches
from .settings import Setting, attribute

_c10d = dist.distributed_c10d
_run_numbers = itertools.count()


def _loaded_attribute(module: str, name: str) -> Setting:
    """Of a module that is too slow to import just in case."""

    def write(value: Any) -> None:
        if module in sys.modules:
            setattr(sys.modules[module], name, value)

    return Setting(lambda: getattr(sys.modules.get(module), name, None), write, lambda *_: None)


def torch_settings() -> list[Setting]:
    tables = (
        *("_pg_map", "_pg_names", "_pg_group_ranks", "_pg_backend_config"),
        *("_tags_to_pg", "_pg_to_tag"),
    )
    mode_flags = (
        "_is_in_torch_dispatch_mode",
        "_is_in_non_infra_torch_dispatch_mode",
        "_is_in_any_mode_without_ignore_compile_internals",
    )
    return [
        *(attribute(_c10d, name, dict) for name in tables),
        attribute(_c10d, "_group_count", int),
        attribute(_c10d, "_backend"),
        attribute(_c10d, "_default_pg_init_method"),
        attribute(_c10d._world, "_default_pg", lambda: None),
        attribute(_c10d._world, "_pg_coalesce_state", dict),
        *(attribute(torch.utils._python_dispatch, name, bool) for name in mode_flags),
        _loaded_attribute("torch.distributed.tensor._random", "_rng_tracker"),
    ]


def isolate_meshes_and_groups(patches: Patches, current_rank: Callable[[], int]) -> None:
    # DTensor caches plans by mesh, and they hold a rank's place in it. The caches outlive a run.
    run_number = next(_run_numbers)

    def construct_for_rank(
        construct: Callable[..., None], mesh: Any, *args: Any, **kw: Any
    ) -> None:
        construct(mesh, *args, **kw)
        mesh._thread_id, mesh._hash = run_number * MOST_RANKS + current_rank(), None

    patches.wrap(dist.DeviceMesh, "__init__", construct_for_rank)
    # Functional collectives find groups by name, in a table that this keeps for each thread.
    isolate_threads = torch._C._distributed_c10d._set_thread_isolation_mode
    isolate_threads(True)
    patches.callback(isolate_threads, False)
