"""Saves what a rank computes: its modules' outputs, their gradients, and its parameters."""

import contextlib
import fnmatch
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .._patching import Patches
from .._private import is_in_backward, local_part, unobserved, wrap_module_calls
from .._training_steps import TrainingSteps
from .copies import copy_of
from .names import Names, class_name
from .saved import UNCLIPPED, Key, Kind, Module, SavedRank
from .shadows import Shadows, set_shadow


@dataclass
class Selection:
    """Which tensors to save."""

    include: Sequence[str] = ("*",)
    most_bytes: int | None = None
    #: The script is stopped after so many optimizer steps.
    steps: int | None = None


def _tensors_by_part(value: Any, part: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield part, value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _tensors_by_part(item, f"{part}[{name!r}]")
    elif isinstance(value, list | tuple):
        # A parallel layer often returns a tuple, whose first item is what the plain one returns.
        for index, item in enumerate(value):
            yield from _tensors_by_part(item, f"{part}[{index}]" if index else part)


def _local_bytes(tensor: Any) -> int:
    local = local_part(tensor)
    return int(local.numel() * local.itemsize)


def _trained_by(optimizer: Any) -> list[Any]:
    return [x for group in optimizer.param_groups for x in group["params"] if x.requires_grad]


class Capture:
    """Collects one rank's tensors, from hooks on its modules, its clipping and its optimizers."""

    def __init__(
        self, rank: int, world: int, selection: Selection, shadows: Shadows | None
    ) -> None:
        self._saved = SavedRank(rank, world)
        self._selection, self._shadows = selection, shadows
        self._names = Names()
        self._steps = TrainingSteps(None, selection.steps)
        self._step = 1
        #: The ids of the optimizers that have stepped since the last forward pass.
        self._stepped: set[int] = set()
        self._running: list[Module] = []
        #: By the id of a module's output, that output and the module.
        self._producers: dict[int, tuple[weakref.ref[Any], Module]] = {}
        self._bytes = 0
        self._left_out: set[Key] = set()
        #: Whether the model has been called with autograd. Calls without it are then an evaluation.
        self._is_training = False

    def call(self, forward: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
        is_root = not self._running
        # Activation checkpointing calls modules again in the backward pass.
        if is_in_backward() or (is_root and not self._enter_root(module)):
            return forward(module, *args, **kwargs)
        name = self._names.modules.get(module)
        if name is None or (self._running and self._running[-1].name == name):
            return forward(module, *args, **kwargs)
        record = self._saved.modules.setdefault(name, Module(name, class_name(module)))
        self._note_inputs(name, [args, kwargs], is_root)
        draws = self._shadows.random_draws if self._shadows else 0
        self._running.append(record)
        try:
            result = forward(module, *args, **kwargs)
        finally:
            self._running.pop()
        if self._shadows and self._shadows.random_draws > draws and not self._saved.random_modules:
            self._saved.random_modules.append(name)
        self._leave(record, result)
        return result

    def before_clipping(self, parameters: Sequence[Any]) -> None:
        for parameter in parameters:
            name = self._names.parameters.get(parameter)
            if name and Key(self._step, "gradient", name, UNCLIPPED) not in self._saved.tensors:
                self._save("gradient", name, parameter.grad, UNCLIPPED)

    def before_step(self, optimizer: Any) -> None:
        if not self._saved.modules:
            # Without modules, a step shows only in that an optimizer steps again.
            if id(optimizer) in self._stepped:
                self._begin_step()
            for parameter in self._names.add_bare(_trained_by(optimizer)):
                self._save_initial(parameter)
        for name, parameter in self._parameters_of(optimizer):
            if Key(self._step, "gradient", name) not in self._saved.tensors:
                gradient = parameter.grad
                gradient = torch.zeros_like(parameter) if gradient is None else gradient
                self._save("gradient", name, gradient)

    def after_step(self, optimizer: Any) -> None:
        for name, parameter in self._parameters_of(optimizer):
            # An earlier optimizer of this step may have trained the same parameter.
            self._drop(Key(self._step, "parameter", name))
            self._save("parameter", name, parameter)
        self._stepped.add(id(optimizer))
        self._steps.after_step(optimizer)

    def finish(self) -> SavedRank:
        if self._step == 1 and not self._stepped:
            for parameter, name in self._names.parameters.items():
                if parameter.grad is not None:
                    self._save("gradient", name, parameter.grad)
        saved = self._saved
        saved.left_out = sorted({key.name for key in self._left_out})
        if self._shadows is not None:
            saved.unshadowed = sorted(self._shadows.unshadowed)
            saved.near_ties = self._shadows.ties.count
        return saved

    def _enter_root(self, module: Any) -> bool:
        """For a module that the script calls itself. Says whether the call is saved."""
        if (not torch.is_grad_enabled() and self._is_training) or _is_dry_run():
            return False
        if torch.is_grad_enabled() and not self._is_training:
            self._is_training = True
            self._forget_evaluation()
        if self._stepped:
            self._begin_step()
        if module not in self._names.modules:
            for parameter in self._names.add_root(module):
                self._save_initial(parameter)
        return True

    def _forget_evaluation(self) -> None:
        for key in [each for each in self._saved.tensors if each.kind != "initial"]:
            self._drop(key)
        self._left_out = {key for key in self._left_out if key.kind == "initial"}

    def _begin_step(self) -> None:
        self._step += 1
        self._stepped.clear()
        self._steps.before_backward()

    def _save_initial(self, parameter: Any) -> None:
        if self._shadows is not None:
            # Both runs start from these values, so how they were rounded is no error.
            with unobserved():
                set_shadow(local_part(parameter), local_part(parameter).detach())
        self._save("initial", self._names.parameters[parameter], parameter, step=1)

    def _note_inputs(self, name: str, inputs: Any, is_root: bool) -> None:
        for part, tensor in _tensors_by_part(inputs):
            output, producer = self._producers.get(id(tensor), (lambda: None, None))
            if producer is not None and output() is tensor:
                producer.consumer = producer.consumer or name
            if is_root:
                self._save("input", name, tensor, part)

    def _leave(self, record: Module, result: Any) -> None:
        if self._running:
            self._running[-1].last_child = record.name
        for part, tensor in _tensors_by_part(result):
            self._save("output", record.name, tensor, part)
            self._producers[id(tensor)] = weakref.ref(tensor), record
            if tensor.requires_grad and not tensor.is_leaf and self._includes(record.name):
                save = functools.partial(self._save, "output gradient", record.name)
                tensor.register_hook(functools.partial(save, part=part, step=self._step))

    def _parameters_of(self, optimizer: Any) -> list[tuple[str, Any]]:
        trained = _trained_by(optimizer)
        named = [(self._names.parameters[x], x) for x in trained if x in self._names.parameters]
        saved = self._saved
        saved.nameless_parameters = max(saved.nameless_parameters, len(trained) - len(named))
        return named

    def _includes(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in self._selection.include)

    def _save(self, kind: Kind, name: str, tensor: Any, part: str = "", step: int = 0) -> None:
        key = Key(step or self._step, kind, name, part)
        if tensor is None or not self._includes(name) or key in self._left_out:
            return
        most_bytes = self._selection.most_bytes
        if most_bytes is not None and self._bytes + _local_bytes(tensor) > most_bytes:
            # Some of a step's micro-batches cannot be compared without the others.
            self._left_out.add(key)
            self._drop(key)
        elif (call := copy_of(tensor, with_exact=self._shadows is not None)) is not None:
            self._bytes += call.values.nbytes
            self._saved.tensors.setdefault(key, []).append(call)

    def _drop(self, key: Key) -> None:
        self._bytes -= sum(call.values.nbytes for call in self._saved.tensors.pop(key, []))


def _is_dry_run() -> bool:
    """Whether torch's pipelining is calling a stage on made-up inputs, to learn its shapes."""
    frame: Any = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if "inference" in code.co_name and "/distributed/pipelining/" in code.co_filename:
            return True
        frame = frame.f_back
    return False


class _Active(threading.local):
    capture: Capture | None = None


_active = _Active()
#: Simulated ranks may be threads of one process, and then share the hooks.
_hooks = Patches()
_hook_users: list[Capture] = []


def _call(forward: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _active.capture is None:
        return forward(module, *args, **kwargs)
    return _active.capture.call(forward, module, args, kwargs)


def _clip(clip: Callable[..., None], parameters: Any, *args: Any, **kwargs: Any) -> None:
    parameters = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
    if _active.capture is not None:
        _active.capture.before_clipping(parameters)
    clip(parameters, *args, **kwargs)


def _install_hooks() -> None:
    wrap_module_calls(_hooks, _call)
    _hooks.wrap(torch.nn.utils, "clip_grads_with_norm_", _clip)
    _hooks.wrap(torch.nn.utils.clip_grad, "_clip_grads_with_norm_", _clip)
    for register, hook in (
        (register_optimizer_step_pre_hook, Capture.before_step),
        (register_optimizer_step_post_hook, Capture.after_step),
    ):
        _hooks.enter_context(register(functools.partial(_on_step, hook)))


def _on_step(hook: Callable[[Capture, Any], None], optimizer: Any, *_: Any) -> None:
    if _active.capture is not None:
        hook(_active.capture, optimizer)


@contextlib.contextmanager
def capturing(capture: Capture) -> Iterator[None]:
    """Meanwhile `capture` sees this thread's modules and optimizers."""
    if not _hook_users:
        _install_hooks()
    _hook_users.append(capture)
    outer, _active.capture = _active.capture, capture
    try:
        yield
    finally:
        _active.capture = outer
        _hook_users.remove(capture)
        if not _hook_users:
            _hooks.close()
