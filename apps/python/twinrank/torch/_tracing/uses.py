"""Knows what a rank's new memory is for: which module is running, and in which part of a step."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .._fusion import pricing
from .._patching import Patches
from .allocations import Use
from .steps import Steps


class Uses:
    def __init__(self, steps: Steps, label: Callable[[Any, Use], None]) -> None:
        """`label` says of a tensor what it is for."""
        self._steps, self._label = steps, label
        #: The entry of each module's name, and of the name of each parameter's module.
        self._modules: Any = WeakIdKeyDictionary()
        self._owners: Any = WeakIdKeyDictionary()
        #: The modules whose forward pass is running, outermost first.
        self.running: list[int] = []
        self._stepping_optimizers = 0

    def current(self, is_backward: bool, is_data_parallel: bool, has_gradient: bool) -> Use:
        module = self.running[-1] if self.running else None
        if is_data_parallel:
            return Use("communication_buffers", module)
        if module is not None or has_gradient:
            return Use("activations", module)
        return Use("temporaries" if is_backward or self._stepping_optimizers else "other", None)

    def enter(self, module: Any) -> None:
        if module not in self._modules:
            # One that is no child of the running module, and has no state, is a part of that.
            if self.running and next(module.parameters(), None) is None:
                self._modules[module] = self.running[-1]
            else:
                self._name_all(module)
        self.running.append(self._modules[module])

    def before_step(self, optimizer: Any) -> None:
        self._stepping_optimizers += 1
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                self._label(parameter, Use("parameters", self._owners.get(parameter)))
                if parameter.grad is not None:
                    self._label(parameter.grad, Use("gradients", self._owners.get(parameter)))

    def after_step(self, optimizer: Any) -> None:
        self._stepping_optimizers -= 1
        # Some wrappers of optimizers keep a state of another form.
        states = optimizer.state if isinstance(optimizer.state, dict) else {}
        for parameter, state in states.items():
            if isinstance(parameter, torch.Tensor) and isinstance(state, dict):
                for value in filter(torch.is_tensor, state.values()):
                    self._label(value, Use("optimizer_state", self._owners.get(parameter)))

    def _name_all(self, root: Any) -> None:
        for name, module in root.named_modules():
            parts = [part for part in name.split(".") if part not in WRAPPERS]
            entry = self._steps.entry("module", ".".join(parts) or type(root).__name__)
            self._modules.setdefault(module, entry)
            for parameter in module.parameters(recurse=False):
                self._owners.setdefault(parameter, entry)
                self._label(parameter, Use("parameters", entry))


#: What torch.compile, activation checkpointing and FSDP add to a module's name.
WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def follow_modules(patches: Patches) -> None:
    """Global hooks would do too, but torch and other packages behave differently if one exists."""
    original = torch.nn.Module._call_impl

    def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (recorder := pricing.recorder) is None:
            return original(module, *args, **kwargs)
        recorder.uses.enter(module)
        try:
            return original(module, *args, **kwargs)
        finally:
            recorder.uses.running.pop()

    patches.set(torch.nn.Module, "_call_impl", call)
