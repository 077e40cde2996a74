"""Every private name of torch that this package uses.

Check each of them before changing TESTED_TORCH.
"""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Protocol

import torch
import torch.distributed as dist

from .._native import InputError
from ._job import MOST_RANKS
from ._settings import Setting, attribute, patched

_c10d = dist.distributed_c10d
_dispatch = torch.utils._python_dispatch
_run_numbers = itertools.count()
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

#: The file of the functions that users call, such as all_reduce.
FRONT_END_FILE: str = _c10d.__file__
#: While it is entered, a rank's operations are not priced.
unrecorded = torch._C._DisableTorchDispatch


class Host(Protocol):
    """The rank whose turn it is."""

    index: int
    world_size: int

    def make_group(self, members: Sequence[int], name: str, description: str) -> Any: ...


def unsupported(what: str, remedy: str) -> NoReturn:
    raise NotImplementedError(f"twinrank.torch does not support {what}; {remedy}")


class DispatchMode(_dispatch.TorchDispatchMode):  # type: ignore[misc,name-defined]
    """Calls `observe` for each operation on plain tensors."""

    def observe(self, operation: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A wrapper such as DTensor goes first, and comes back here with its local tensors.
        if any(issubclass(kind, torch._subclasses.FakeTensor) for kind in types) or _is_faking():
            return func(*args, **(kwargs or {}))
        if any(map(is_wrapper, types)):
            return NotImplemented
        # Inference mode skips the step that turns `linear` or attention into what is priced.
        if _is_composite(func):
            with self:
                return func._op_dk(_COMPOSITE, *args, **(kwargs or {}))
        return self.observe(func, args, kwargs or {})

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operation imports the compiler, which takes seconds."""
        return False


# Under torch.compile, the mode's own frames must not be compiled.
_frames = torch._C._dynamo.eval_frame
_frames.set_code_exec_strategy(
    DispatchMode.__torch_dispatch__.__code__,
    _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.SKIP),
)


@functools.cache
def _is_composite(operation: Any) -> bool:
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operation.name())
    is_dispatched = torch._C._dispatch_has_kernel(operation.name())
    return bool(is_dispatched and has_kernel(_COMPOSITE) and not has_kernel("CPU"))


def _is_faking() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def qualified_name(operation: Any) -> str:
    """As in "aten::add"."""
    return str(operation._schema.name)


def awaited(tensor: Any) -> Any:
    """The plain result of a functional collective, or else the tensor itself."""
    functional = sys.modules.get("torch.distributed._functional_collectives")
    is_result = functional is not None and isinstance(tensor, functional.AsyncCollectiveTensor)
    return tensor.trigger_wait() if is_result else tensor


def is_wrapper(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl


def defer_to_end_of_backward(action: Callable[[], None]) -> bool:
    """False if no backward pass is under way."""
    if torch._C._current_graph_task_id() == -1:
        return False
    torch.autograd.Variable._execution_engine.queue_callback(action)
    return True


def _loaded_attribute(module: str, name: str) -> Setting:
    """Of a module that is too slow to import just in case."""

    def write(value: Any) -> None:
        if module in sys.modules:
            setattr(sys.modules[module], name, value)

    return Setting(lambda: getattr(sys.modules.get(module), name, None), write, lambda *_: None)


def settings() -> list[Setting]:
    """What torch keeps once a process."""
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
        attribute(_c10d._world, "_comms", list),
        *(attribute(_dispatch, name, bool) for name in mode_flags),
        _loaded_attribute("torch.distributed.tensor._random", "_rng_tracker"),
    ]


def _create_group(
    host: Host, members: Sequence[int], backend: str, store: Any, name: str, options: dict[str, Any]
) -> tuple[Any, Any]:
    tag = options.get("pg_tag")
    if tag and (existing := _c10d._find_pg_by_ranks_and_tag(tag, list(members))):
        return existing, _c10d._world.pg_map[existing][1]
    if host.index not in members:
        return dist.GroupMember.NON_GROUP_MEMBER, None
    group = host.make_group(members, name, options.get("group_desc") or "undefined")
    own_store = dist.PrefixStore(f"{name}/", store)
    _c10d._register_pg_in_world(
        group,
        backend_name=backend,
        store=own_store,
        group_name=name,
        backend_config=str(dist.BackendConfig(backend)),
        pg_tag=f"user:{tag}" if tag else None,
        add_to_default_tag=not tag,
    )
    return group, own_store


def _check_identity(host: Host, rank: int, world_size: int) -> None:
    if (rank, world_size) != (host.index, host.world_size):
        raise InputError(
            f"init_process_group was given rank {rank} of {world_size}, but this is rank "
            f"{host.index} of {host.world_size}; pass those, or leave them out"
        )


def _group_hooks(current: Callable[[], Host]) -> dict[str, Any]:
    store = dist.HashStore()
    check_batch = _c10d._check_p2p_op_list

    def rendezvous(_url: str, rank: int, world_size: int, **_: Any) -> Iterator[Any]:
        host = current()
        size = host.world_size if world_size == -1 else world_size
        yield store, host.index if rank == -1 else rank, size

    def create(
        size: int,
        rank: int,
        members: list[int],
        backend: str,
        store: Any,
        name: str,
        **options: Any,
    ) -> tuple[Any, Any]:
        host = current()
        if dist.is_initialized():
            return _create_group(host, members or range(size), backend, store, name, options)
        if backend != dist.Backend.MPI:
            _check_identity(host, rank, size)
        return _create_group(host, range(host.world_size), backend, store, name, options)

    # Users may have imported batch_isend_irecv by name, but it always calls this first.
    def begin_batch(operations: list[Any]) -> None:
        check_batch(operations)
        group = operations[0].group or dist.group.WORLD
        if group != dist.GroupMember.NON_GROUP_MEMBER:
            group.begin_batch(operations)

    return {
        "rendezvous": rendezvous,
        "_new_process_group_helper": create,
        "_check_p2p_op_list": begin_batch,
        "_is_barrier_after_init": lambda: 0,
        # The original warns where torch has no NCCL.
        "_get_default_timeout": lambda _backend: dist.default_pg_timeout,
    }


def _mesh_constructor(current: Callable[[], Host]) -> Callable[..., None]:
    """DTensor caches plans by mesh, and they hold a rank's place in it. So ranks' meshes differ."""
    construct = dist.DeviceMesh.__init__
    # The caches outlive a run.
    run_number = next(_run_numbers)

    def construct_for_rank(mesh: Any, *args: Any, **kwargs: Any) -> None:
        construct(mesh, *args, **kwargs)
        mesh._thread_id, mesh._hash = run_number * MOST_RANKS + current().index, None

    return construct_for_rank


@contextlib.contextmanager
def redirected(current: Callable[[], Host]) -> Iterator[None]:
    """Makes torch.distributed create simulated groups, whichever back end is asked for."""
    isolate_threads = torch._C._distributed_c10d._set_thread_isolation_mode
    with contextlib.ExitStack() as stack:
        for name, hook in _group_hooks(current).items():
            stack.enter_context(patched(_c10d, name, hook))
        stack.enter_context(patched(dist.DeviceMesh, "__init__", _mesh_constructor(current)))
        # Functional collectives find groups by name, in a table that this keeps for each thread.
        isolate_threads(True)
        stack.callback(isolate_threads, False)
        yield


class GroupBase(dist.ProcessGroup):  # type: ignore[misc]
    """What torch's own code asks of a group, under names that are not public."""

    def __init__(self, index: int, size: int, name: str, description: str) -> None:
        super().__init__(index, size)
        self._name, self._description = name, description

    @property
    def group_name(self) -> str:
        return self._name

    @property
    def group_desc(self) -> str:
        return self._description

    def getGroupName(self) -> str:  # noqa: N802
        return self._name

    def getGroupDesc(self) -> str:  # noqa: N802
        return self._description

    def getBackendName(self) -> str:  # noqa: N802
        return "twinrank"

    def _allgather_base(self, *args: Any, **kwargs: Any) -> Any:
        return self.all_gather_single(*args, **kwargs)

    def _reduce_scatter_base(self, *args: Any, **kwargs: Any) -> Any:
        return self.reduce_scatter_single(*args, **kwargs)

    def _start_coalescing(self, _device: Any) -> NoReturn:
        unsupported("_coalescing_manager with a device", "leave it out, or use batch_isend_irecv")

    def _get_backend(self, _device: Any) -> NoReturn:
        unsupported("_get_backend", "a simulated group has no NCCL or gloo object inside")
