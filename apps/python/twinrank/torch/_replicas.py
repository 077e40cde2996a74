"""Has the simulator compare DistributedDataParallel's replicas, which must keep the same bits."""

import weakref
import zlib
from typing import Any

import torch

from ._buffers import Buffer
from ._group import SimulatedGroup
from ._private import is_wrapper


class Replicas:
    """One rank's DDP modules."""

    def __init__(self, has_values: bool) -> None:
        self._has_values = has_values
        #: Each with its number among those that have been made.
        self._modules: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._made = 0

    def add(self, module: Any) -> None:
        group = module.process_group
        if (
            isinstance(group, SimulatedGroup)
            and group.has_nccl
            and group.size() > 1
            and self._has_values
        ):
            self._modules[module] = self._made
            self._made += 1

    def before_forward(self, module: Any) -> None:
        """For programs that update their parameters without an optimizer."""
        if (
            module in self._modules
            and torch.is_grad_enabled()
            and module.require_backward_grad_sync
        ):
            self._declare(module, "the update before forward", None)

    def after_step(self, optimizer: Any) -> None:
        if self._modules:
            updated = {id(each) for group in optimizer.param_groups for each in group["params"]}
            for module in list(self._modules):
                self._declare(module, "optimizer.step", updated)

    def _declare(self, module: Any, call: str, chosen: set[int] | None) -> None:
        digests = {
            name: zlib.crc32(Buffer([parameter]).read().data or b"")
            for name, parameter in module.module.named_parameters()
            if parameter.requires_grad
            and name not in module.parameters_to_ignore
            and not is_wrapper(type(parameter))
            and (chosen is None or id(parameter) in chosen)
        }
        # Under ZeRO each rank steps other parameters, and so its key meets no other rank's.
        key = self._modules[module], call, hash(tuple(digests))
        module.process_group.declare_replica(call, digests, key)
