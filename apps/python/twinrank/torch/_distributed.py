"""Makes torch.distributed create simulated groups, whichever back end is asked for."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .._native import InputError
from . import _private
from ._fusion import pricing
from ._group import SimulatedGroup
from ._nccl import Communicators, meet
from ._patching import Patches, refusal
from ._rank import Channel, Rank
from ._replicas import Replicas
from ._tracing.steps import GroupNames
from ._training_steps import TrainingSteps
from ._work import collect_all

#: What torch.cuda.nccl.version() says. Torch asks when it logs an error inside a collective.
_NCCL_VERSION = (2, 27, 5)

OnGpu = Callable[[Sequence[Any]], bool]


class Member:
    """A rank, as torch.distributed knows it."""

    def __init__(self, rank: Rank, is_on_gpu: OnGpu | None, most_steps: int | None) -> None:
        """`is_on_gpu` tells where tensors are, if a GPU is pretended."""
        self.rank, self._is_on_gpu = rank, is_on_gpu
        self.replicas = Replicas(rank.has_values)
        self.training_steps = TrainingSteps(rank.recorder, most_steps)
        #: Whether the default group is one that was made for it, and that it may make again.
        self.has_given_group = False
        #: Whether init_process_group was given a device_id.
        self.is_eager = False
        self._default_groups = 0
        self._set_up: Channel | None = None

    def default_members(self, index: int, size: int, is_checked: bool) -> range:
        rank = self.rank
        if is_checked and (index, size) != (rank.index, rank.world_size):
            raise InputError(
                f"init_process_group was given rank {index} of {size}, but this is rank "
                f"{rank.index} of {rank.world_size}; pass those, or leave them out"
            )
        self._default_groups += 1
        return range(rank.world_size)

    def make_group(
        self, members: Sequence[int], backend: str, name: str, options: dict[str, Any]
    ) -> SimulatedGroup | None:
        """Every rank calls this, but only members get a group."""
        rank, description = self.rank, options.get("group_desc") or "undefined"
        rank.begin_call("new_group")
        if description != "default_pg":
            rank.link.tell("declare_group", rank.site, (self._default_groups, name), tuple(members))
        is_only_nccl = backend.removeprefix("cuda:") == "nccl"
        has_nccl = is_only_nccl or (
            self._is_on_gpu is not None and ("nccl" in backend or backend == "undefined")
        )
        if has_nccl:
            rank.start_checking()
        # Torch hashes the name of a group that only its members make.
        if has_nccl and self.is_eager and name.isdigit() and len(name) < 16:
            names = GroupNames("set-up", "set-up")
            self._set_up = self._set_up or rank.open_channel(names, range(rank.world_size))
            self._set_up.is_for_set_up = True
            meet(rank, self._set_up)
        if rank.index not in members:
            return None
        communicators = functools.partial(
            Communicators,
            is_eager=self.is_eager or options.get("device_id") is not None,
            takes=None if is_only_nccl else self._is_on_gpu,
        )
        return SimulatedGroup(rank, members, name, description, communicators if has_nccl else None)


class _Hooks:
    def __init__(self, current: Callable[[], Member], store: Callable[[], Any]) -> None:
        self._current, self._store = current, store

    def initialise(
        self, original: Callable[..., None], *args: Any, device_id: Any = None, **kwargs: Any
    ) -> None:
        member = self._current()
        member.rank.begin_call("init_process_group")
        # A function written for mp.spawn sets up the group that it has already been given.
        if member.has_given_group:
            member.has_given_group = False
            if dist.is_initialized():
                dist.destroy_process_group()
        if not dist.is_initialized():
            # Torch would look for that device.
            member.is_eager = device_id is not None and str(device_id) != "cpu"
        if member.is_eager and not args and kwargs.get("backend") is None:
            kwargs["backend"] = "nccl"
        original(*args, **kwargs)

    def rendezvous(self, _url: str, rank: int, world_size: int, **_: Any) -> Iterator[Any]:
        own = self._current().rank
        size = own.world_size if world_size == -1 else world_size
        yield self._store(), own.index if rank == -1 else rank, size

    def create_group(
        self,
        size: int,
        index: int,
        members: Sequence[int],
        backend: str,
        store: Any,
        name: str,
        **options: Any,
    ) -> tuple[Any, Any]:
        member = self._current()
        if not dist.is_initialized():
            members = member.default_members(index, size, backend != dist.Backend.MPI)
        members, tag = members or range(size), options.get("pg_tag")
        if tag and (existing := _private.find_tagged_group(tag, members)):
            return existing
        group = member.make_group(members, backend, name, options)
        if group is None:
            return dist.GroupMember.NON_GROUP_MEMBER, None
        own_store = dist.PrefixStore(f"{name}/", store)
        _private.register_group(group, backend, own_store, name, tag)
        return group, own_store

    # Users may have imported batch_isend_irecv by name, but it always checks its list first.
    def begin_batch(self, check: Callable[..., None], operations: list[Any]) -> None:
        check(operations)
        group = operations[0].group or dist.group.WORLD
        if group != dist.GroupMember.NON_GROUP_MEMBER:
            group.begin_batch(operations)

    def wrap_in_ddp(self, original: Callable[..., None], ddp: Any, *args: Any, **kw: Any) -> None:
        original(ddp, *args, **kw)
        self._current().replicas.add(ddp)

    def run_ddp(self, forward: Callable[..., Any], ddp: Any, *args: Any, **kwargs: Any) -> Any:
        self._current().replicas.before_forward(ddp)
        return forward(ddp, *args, **kwargs)

    def verify_shapes(self, verify: Callable[..., None], *args: Any) -> None:
        """DDP's check runs operators for each rank of the group, and has no hazard to find."""
        is_traced = self._current().rank.recorder is not None
        with contextlib.nullcontext() if is_traced else _private.unobserved():
            verify(*args)

    def run_backward(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(InputError):  # The thread is no rank's.
            self._current().training_steps.before_backward()
        return original(*args, **kwargs)

    def before_step(self, optimizer: Any, *_: Any) -> None:
        with contextlib.suppress(InputError):
            self._current().training_steps.before_step(optimizer)

    def after_step(self, optimizer: Any, *_: Any) -> None:
        with contextlib.suppress(InputError):
            self._current().replicas.after_step(optimizer)
            self._current().training_steps.after_step(optimizer)

    def resize_storage(self, resize: Callable[..., Any], storage: Any, size_bytes: int) -> Any:
        if size_bytes != storage.nbytes():
            with contextlib.suppress(InputError):
                self._current().rank.hazards.check_free(storage)
        result = resize(storage, size_bytes)
        if pricing.recorder is not None:
            pricing.recorder.record_resize(storage)
        return result


def _split_group(
    parent_pg: Any = None,
    split_ranks: Sequence[Sequence[int]] = (),
    timeout: Any = None,
    pg_options: Any = None,
    group_desc: str | None = None,
    backend: Any = None,
) -> Any:
    parent = parent_pg or dist.group.WORLD
    group = parent.split(split_ranks, group_desc or "undefined")
    if group is None:
        return dist.GroupMember.NON_GROUP_MEMBER
    _private.register_subgroup(group, parent, group.members)
    return group


def simulate_groups(
    patches: Patches, current: Callable[[], Member], store: Callable[[], Any]
) -> None:
    """`current` gives the rank that is running, and `store` one that all ranks share."""
    hooks = _Hooks(current, store)
    for owner in (dist, dist.distributed_c10d, dist.device_mesh):
        patches.wrap(owner, "init_process_group", hooks.initialise)
    _private.redirect_groups(patches, hooks.rendezvous, hooks.create_group, hooks.begin_batch)
    patches.wrap(DistributedDataParallel, "__init__", hooks.wrap_in_ddp)
    patches.wrap(DistributedDataParallel, "forward", hooks.run_ddp)
    patches.wrap(dist, "_verify_params_across_processes", hooks.verify_shapes)
    _private.before_each_backward(patches, hooks.run_backward)
    patches.enter_context(register_optimizer_step_pre_hook(hooks.before_step))
    patches.enter_context(register_optimizer_step_post_hook(hooks.after_step))
    patches.wrap(torch.UntypedStorage, "resize_", hooks.resize_storage)
    patches.wrap(torch._C, "_collect_all", collect_all)
    patches.set(torch.cuda.nccl, "version", lambda: _NCCL_VERSION)
    for owner in (dist, dist.distributed_c10d):
        patches.set(owner, "split_group", _split_group)
    no_rpc = refusal("init_rpc", "use send and recv")
    patches.after_import("torch.distributed.rpc", lambda rpc: patches.set(rpc, "init_rpc", no_rpc))
