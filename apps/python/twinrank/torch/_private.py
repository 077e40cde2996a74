"""The private names of torch that groups and dispatch modes use.

The pretended GPU has its own, in _gpu/. Check both before changing the versions in _job.py.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from ._patching import Patches

_c10d = dist.distributed_c10d
_dispatch = torch.utils._python_dispatch
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_FAKE, _mode_of_kind = torch._C._TorchDispatchModeKey.FAKE, torch._C._get_dispatch_mode
_OpOverload, _NoFunctionModes = torch._ops.OpOverload, torch._C.DisableTorchFunction
_Tensor, _STRIDED, _SEQUENCES = torch.Tensor, torch.strided, (list, tuple)

#: An operator's arguments, by their names in its schema.
Arguments = dict[str, Any]

#: The file of the functions that users call, such as all_reduce.
FRONT_END_FILE: str = _c10d.__file__
#: The files that only pass such a call on.
PASSING_FILES = (FRONT_END_FILE, "/c10d_logger.py", "/overrides.py", "/_device.py")
#: These operators only allocate.
_UNINITIALISED = frozenset(
    ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
)
#: These give views, though their schemas do not say so.
_ALIASING = frozenset(("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk"))
#: These read no value, and write none.
_QUERIES = frozenset(
    ("set_", "record_stream", "is_same_size", "is_pinned", "is_set_to", "resize_", "resize_as_")
) | {"_has_compatible_shallow_copy_type"}
#: These take a tensor only for its size and type.
_FILLING = frozenset(
    (
        *(f"{fill}_like" for fill in ("zeros", "ones", "full", "rand", "randn", "randint")),
        *(f"new_{fill}" for fill in ("zeros", "ones", "full")),
    )
)
#: These write their first operand, and never read it.
_OVERWRITING = frozenset(
    ("copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_")
) | {"_foreach_copy_", "_foreach_zero_"}


@contextlib.contextmanager
def without_function_modes() -> Iterator[None]:
    """Meanwhile, reading a tensor's attributes is not slowed by the pretended GPU's mode."""
    with _NoFunctionModes():
        yield


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """No mode sees the operations inside, so they are not priced, checked or moved to a GPU."""
    with torch._C._DisableTorchDispatch(), _NoFunctionModes():
        yield


class Operator:
    """What an operator's schema says."""

    def __init__(self, function: Any) -> None:
        self.function = function
        #: As in "aten::add".
        self.qualified_name: str = function._schema.name
        library, _, name = self.qualified_name.partition("::")
        self.name: str = name
        is_view = function.is_view or torch.Tag.inplace_view in function.tags or name in _ALIASING
        self.is_view = bool(is_view) and name not in _QUERIES
        self.is_communication = "c10d" in library
        self.is_random = torch.Tag.nondeterministic_seeded in function.tags
        self.is_uninitialised = name in _UNINITIALISED
        self.is_query = name in _QUERIES or library == "profiler"
        # A group checks the buffers of its own calls, and records those calls itself.
        self.writes_results = not (self.is_query or self.is_uninitialised or self.is_communication)
        self.touches_values = self.writes_results and name not in _FILLING
        self.launches_kernel = self.writes_results and "scalar_" not in name
        self.has_results = bool(function._schema.returns)
        self.is_composite = _is_composite(function)
        self._arguments = function._schema.arguments
        self.takes_device = any(argument.name == "device" for argument in self._arguments)
        self._written = [
            (position, argument.name)
            for position, argument in enumerate(self._arguments)
            if argument.alias_info is not None and argument.alias_info.is_write
        ]

    def written(self, args: Any, kwargs: Any) -> list[Any]:
        return [args[at] if at < len(args) else kwargs.get(name) for at, name in self._written]

    def unread_tensors(self, args: Any) -> int:
        """How many of a call's first tensors are there for their shape, or to be overwritten."""
        if not args or (self.touches_values and self.name not in _OVERWRITING):
            return 0
        return len(args[0]) if isinstance(args[0], list) else 1

    def by_name(self, args: Any, kwargs: Any) -> Arguments:
        """Every argument, with the defaults filled in."""
        defaults = {argument.name: argument.default_value for argument in self._arguments}
        return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)


#: By the operator's id, since its own hash is computed in Python.
_described: dict[int, Operator] = {}


def describe(function: Any) -> Operator:
    if (operator := _described.get(id(function))) is None:
        operator = _described[id(function)] = Operator(function)
    return operator


class DispatchMode(_dispatch.TorchDispatchMode):  # type: ignore[misc,name-defined]
    """Calls `observe` for each operation on plain tensors."""

    supports_higher_order_operators = True

    def observe(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        return operator.function(*args, **kwargs)

    def observe_fake(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        return operator.function(*args, **kwargs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, _OpOverload):
            return func(*args, **kwargs)
        if _mode_of_kind(_FAKE) is not None:
            return self.observe_fake(describe(func), args, kwargs)
        for kind in types:
            if issubclass(kind, torch._subclasses.FakeTensor):
                return self.observe_fake(describe(func), args, kwargs)
            # A wrapper such as DTensor goes first, and comes back here with its local tensors.
            if is_wrapper(kind):
                return NotImplemented
        operator = describe(func)
        # Inference mode skips the step that turns `linear` or attention into what is priced.
        if operator.is_composite:
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        with _NoFunctionModes():
            return self.observe(operator, args, kwargs)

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


def has_cpu_kernel(operation: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), "CPU"))


def kernel_for_cpu(operation: Any) -> Callable[..., Any] | None:
    """Calling it bypasses the modes, but the operators that it calls do not."""
    for name in ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"):
        key = getattr(torch._C.DispatchKey, name)
        if torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), key):
            return functools.partial(operation._op_dk, key)
    return None


def _is_composite(operation: Any) -> bool:
    name = operation.name()
    # The pretended GPU gives it a kernel, as CUDA has one.
    if name == "aten::_fused_rms_norm":
        return False
    if not torch._C._dispatch_has_kernel(name) or has_cpu_kernel(operation):
        return False
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, _COMPOSITE))


def insert_below_other_modes(mode: DispatchMode) -> None:
    """The modes that are open must stay on top, for their `with` blocks to close them."""
    with _dispatch._disable_current_modes():
        _dispatch._push_mode(mode)


def remove_lowest_mode(mode: DispatchMode) -> None:
    above = [_dispatch._pop_mode() for _ in range(torch._C._len_torch_dispatch_stack())]
    for each in reversed(above):
        if each is not mode:
            _dispatch._push_mode(each)


def is_dense(tensor: Any) -> bool:
    """Whether some order of its axes is contiguous."""
    if tensor.is_contiguous():
        return True
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def premultiplier(reduce_op: Any) -> Any:
    """The factor of a ReduceOp.PREMUL_SUM."""
    return reduce_op.__getstate__()[1]


def awaited(tensor: Any) -> Any:
    """The plain result of a functional collective, or else the tensor itself."""
    functional = sys.modules.get("torch.distributed._functional_collectives")
    is_result = functional is not None and isinstance(tensor, functional.AsyncCollectiveTensor)
    return tensor.trigger_wait() if is_result else tensor


def is_wrapper(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def next_node_number() -> int:
    """Autograd numbers its nodes in the order in which the forward pass makes them."""
    return int(torch.autograd._get_sequence_nr())


def running_node_number() -> int | None:
    node = torch._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


def before_each_backward(patches: Patches, wrapper: Callable[..., Any]) -> None:
    for owner in (torch.autograd, torch.autograd.graph):
        patches.wrap(owner, "_engine_run_backward", wrapper)


def wrap_module_calls(patches: Patches, wrapper: Callable[..., Any]) -> None:
    """Global hooks would do too, but torch and other packages behave differently if one exists."""
    patches.wrap(torch.nn.Module, "_call_impl", wrapper)


def local_part(tensor: Any) -> Any:
    """The plain tensor inside a wrapper such as DTensor, or else the tensor itself."""
    while type(tensor) is not torch.Tensor and hasattr(tensor, "__tensor_flatten__"):
        parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        tensor = next(part for part in parts if isinstance(part, torch.Tensor))
    return tensor


def dense_storage(tensor: Any) -> Any:
    """That of its local part, or None if it has no dense one on the CPU."""
    with torch._C._DisableTorchDispatch(), _NoFunctionModes():
        tensor = local_part(tensor)
        is_dense = tensor.is_cpu and tensor.layout == torch.strided
        if not is_dense or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return None
        return tensor.untyped_storage()


def tensors_in(value: Any) -> list[Any]:
    """Only the dense CPU tensors."""
    found = []
    for item in value if isinstance(value, _SEQUENCES) else (value,):
        if isinstance(item, _Tensor):
            if item.is_cpu and item.layout is _STRIDED:
                found.append(item)
        elif isinstance(item, _SEQUENCES):
            found += tensors_in(item)
    return found


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """For an operator's arguments or results. Unlike torch's `tree_map`, it builds no spec."""
    if isinstance(value, dict):
        return {name: map_leaves(function, item) for name, item in value.items()}
    if not isinstance(value, _SEQUENCES):
        return function(value)
    items = [map_leaves(function, item) for item in value]
    return items if isinstance(value, list) else tuple(items)


def defer_to_end_of_backward(action: Callable[[], None]) -> bool:
    """False if no backward pass is under way."""
    if not is_in_backward():
        return False
    torch.autograd.Variable._execution_engine.queue_callback(action)
    return True


def find_tagged_group(tag: str, members: Sequence[int]) -> tuple[Any, Any] | None:
    """The group and its store."""
    group = _c10d._find_pg_by_ranks_and_tag(tag, list(members))
    return (group, _c10d._world.pg_map[group][1]) if group else None


def register_group(group: Any, backend: str, store: Any, name: str, tag: str | None) -> None:
    world = _c10d._world
    world.pg_map[group], world.pg_names[group] = (backend, store), name
    world.pg_backend_config[group] = str(dist.BackendConfig(backend))
    world.pg_to_tag[group] = f"user:{tag}" if tag else f"ptd:{name}"
    for each in (world.pg_to_tag[group], *([] if tag else [""])):
        world.tags_to_pg.setdefault(each, []).append(group)
    torch._C._distributed_c10d._register_process_group(name, group)


def register_subgroup(group: Any, parent: Any, members: Sequence[int]) -> None:
    backend, store = _c10d._world.pg_map[parent]
    register_group(
        group, backend, dist.PrefixStore(f"{group.group_name}/", store), group.group_name, None
    )
    _c10d._world.pg_group_ranks[group] = {rank: index for index, rank in enumerate(members)}


def redirect_groups(
    patches: Patches,
    rendezvous: Callable[..., Any],
    create_group: Callable[..., Any],
    begin_batch: Callable[..., None],
) -> None:
    patches.set(_c10d, "rendezvous", rendezvous)
    patches.set(_c10d, "_new_process_group_helper", create_group)
    patches.wrap(_c10d, "_check_p2p_op_list", begin_batch)
    patches.set(_c10d, "_is_barrier_after_init", lambda: 0)
    # The original warns where torch has no NCCL.
    patches.set(_c10d, "_get_default_timeout", lambda _backend: dist.default_pg_timeout)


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

    def _start_coalescing(self, _device: Any) -> None:
        self.start_coalescing()

    def _end_coalescing(self, _device: Any) -> Any:
        return self.end_coalescing()

    @property
    def _device_types(self) -> list[Any]:
        return [torch.device("cpu")]

    def _get_backend(self, _device: Any) -> Any:
        """A simulated group has no NCCL or gloo object inside, but torch asks what that can do."""
        return SimpleNamespace(
            supports_coalescing=False,
            supports_splitting=True,
            name=self.getBackendName,
            options=SimpleNamespace(_timeout=dist.default_pg_timeout),
        )
