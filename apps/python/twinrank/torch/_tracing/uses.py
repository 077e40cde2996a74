"""Knows what a rank's new memory is for: which module is running, and in which part of a step."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .._fusion import pricing
from .._module_names import plain_name
from .._patching import Original, Patches
from .._private import wrap_module_calls
from .allocations import Use
from .steps import Steps


class Uses:
    def __init__(self, steps: Steps, label: Callable[[Any, Use], None]) -> None:
        """`label` records what a tensor's memory is for."""
        self._steps, self._label = steps, label
        #: For each module, the number of its name in the trace. For each parameter, its module's.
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
            # A module that is made on the fly, and has no parameters, counts as its caller.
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
            entry = self._steps.entry("module", plain_name(name) or type(root).__name__)
            self._modules.setdefault(module, entry)
            for parameter in module.parameters(recurse=False):
                self._owners.setdefault(parameter, entry)
                self._label(parameter, Use("parameters", entry))


def _call_module(call: Original, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (recorder := pricing.recorder) is None:
        return call(module, *args, **kwargs)
    recorder.uses.enter(module)
    try:
        return call(module, *args, **kwargs)
    finally:
        recorder.uses.running.pop()


def follow_modules(patches: Patches) -> None:
    wrap_module_calls(patches, _call_module)
