"""Gives each rank its own state in the user's modules that were imported before the run."""

import argparse
import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

Namespace = dict[str, Any]

_CACHED_FUNCTION = type(functools.cache(int))
_HOLDS_TENSORS = torch.nn.Module | Optimizer | LRScheduler | torch.Generator


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def plain_function(value: Any) -> Any:
    while isinstance(value, functools.partial):
        value = value.func
    if inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
        value = value.__func__
    return inspect.unwrap(value) if isinstance(value, (FunctionType, _CACHED_FUNCTION)) else None


class _Reach:
    """What a function may use: what it is bound to, what its code names, and so on from those."""

    def __init__(self, function: Callable[..., Any] | None, modules: Sequence[Namespace]) -> None:
        self.names: set[str] = set()
        self.classes: list[type] = []
        self.objects: list[Any] = []
        self._modules = {module.get("__name__"): module for module in modules}
        seen: dict[int, Any] = {}
        pending: list[Any] = [function]
        while pending:
            value = pending.pop()
            if id(value) not in seen:
                seen[id(value)] = value
                pending += self._visit(value)

    def _visit(self, value: Any) -> list[Any]:
        if isinstance(value, functools.partial):
            return [value.func, *value.args, *value.keywords.values()]
        if inspect.ismethod(value):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, type) and value.__module__ in self._modules:
            self.classes.append(value)
            return [*vars(value).values(), *value.__bases__]
        if isinstance(plain := plain_function(value), FunctionType):
            return self._named_by(plain)
        if self._is_record(value):
            self.objects.append(value)
            return [type(value), *vars(value).values()]
        return [type(value)]

    def _named_by(self, function: FunctionType) -> list[Any]:
        if function.__globals__.get("__name__") not in self._modules:
            return []
        used = {name for code in _code_objects(function.__code__) for name in code.co_names}
        self.names |= used
        return [module[name] for module in self._modules.values() for name in used & module.keys()]

    def _is_record(self, value: Any) -> bool:
        if isinstance(value, type | torch.Tensor | _HOLDS_TENSORS):
            return False
        is_users = type(value).__module__ in self._modules and hasattr(value, "__dict__")
        return is_users or isinstance(value, SimpleNamespace | argparse.Namespace)


def _write_namespace(space: Namespace, values: Namespace) -> None:
    for name in space.keys() - values.keys():
        # torch.compile keeps its products there, for all ranks.
        if not name.startswith("__"):
            del space[name]
    space.update(values)


def _write_class(owner: type, values: Namespace) -> None:
    """Past its metaclass, which may forbid it."""
    space = vars(owner)
    for name in space.keys() - values.keys():
        type.__delattr__(owner, name)
    for name, value in values.items():
        if name not in space or space[name] is not value:
            type.__setattr__(owner, name, value)


class Globals:
    """Each rank starts from a copy of the attributes of modules, classes and objects."""

    def __init__(
        self,
        function: Callable[..., Any] | None,
        modules: Sequence[Namespace],
        aliases: Mapping[int, Any],
    ) -> None:
        """`aliases` replace, by `id`, what modules imported by name before it was patched."""
        reach = _Reach(function, modules)
        self._aliases, self._used, self._classes = aliases, reach.names, reach.classes
        self._spaces: list[Any] = [*modules, *map(vars, reach.objects)]

    def read(self) -> list[Namespace]:
        return [dict(space) for space in (*self._spaces, *map(vars, self._classes))]

    def write(self, values: list[Namespace]) -> None:
        remaining = iter(values)
        for space in self._spaces:
            _write_namespace(space, next(remaining))
        for owner in self._classes:
            _write_class(owner, next(remaining))

    def first(self, _rank: int, callers: list[Namespace]) -> list[Namespace]:
        # Shared, so that two names for one object, or an optimiser and its model, stay linked.
        copies: dict[int, Any] = {}
        return [
            {name: self._own_copy(name, value, copies) for name, value in space.items()}
            for space in callers
        ]

    def _own_copy(self, name: str, value: Any, copies: dict[int, Any]) -> Any:
        # Not isinstance, which would wake a lazy proxy.
        is_container = issubclass(type(value), list | dict | set) and not name.startswith("__")
        if is_container or type(value) is _CACHED_FUNCTION:
            if id(value) not in copies:
                copies[id(value)] = copy.copy(value) if is_container else _with_new_cache(value)
            return copies[id(value)]
        # These can be large, so only those that the function may use are copied.
        if name in self._used and _holds_tensors(value):
            return copy.deepcopy(value, copies)
        return self._aliases.get(id(value), value)


def _with_new_cache(function: Any) -> Any:
    return functools.lru_cache(**function.cache_parameters())(function.__wrapped__)


def _holds_tensors(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value.is_leaf)
    return isinstance(value, _HOLDS_TENSORS)
