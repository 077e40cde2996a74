"""Gives each rank its own globals in the user's modules, as a process would have."""

import copy
import functools
import importlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import torch

from ._settings import Setting, attribute

Namespace = dict[str, Any]

_INSTALLED = tuple(
    f"{folder}/"
    for folder in (
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)
_NEVER_THE_USERS = frozenset({"torch", "twinrank", "numpy", *sys.stdlib_module_names})


def _package(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


def _is_users(name: str, module: Any, per_rank: frozenset[str]) -> bool:
    package = _package(name)
    namespace = inspect.getattr_static(module, "__dict__", None) and vars(module)
    if not namespace or package in _NEVER_THE_USERS:
        return False
    place = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)
    # An extension module cannot be loaded twice.
    if not isinstance(place, str) or Path(place).suffix in (".so", ".pyd"):
        return False
    is_installed = place.startswith(_INSTALLED) or "-packages/" in place
    return package in per_rank or not is_installed


class _Imports:
    """The user's modules that a rank imports are its own. Libraries are imported once for all."""

    def __init__(self, per_rank: frozenset[str]) -> None:
        self._per_rank = per_rank
        self._shared = set(sys.modules)

    def take(self) -> Namespace:
        taken = {"__main__": sys.modules["__main__"]}
        if len(sys.modules) == len(self._shared):
            return taken
        for name in sys.modules.keys() - self._shared:
            if _is_users(name, sys.modules[name], self._per_rank):
                taken[name] = sys.modules.pop(name)
        self._shared = set(sys.modules)
        return taken


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _plain_function(value: Any) -> FunctionType | None:
    while isinstance(value, functools.partial):
        value = value.func
    if inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
        value = value.__func__
    return inspect.unwrap(value) if isinstance(value, FunctionType) else None


def _names_used_by(function: Callable[..., Any], namespaces: Mapping[int, Namespace]) -> set[str]:
    """The names in its code, and in that of the user's functions and classes that it names."""
    names: set[str] = set()
    seen: set[int] = set()
    pending: list[Any] = [function]
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, type):
            pending += vars(value).values()
        plain = _plain_function(value)
        if isinstance(plain, FunctionType) and id(plain.__globals__) in namespaces:
            used = {name for code in _code_objects(plain.__code__) for name in code.co_names}
            names |= used
            pending += (each[name] for each in namespaces.values() for name in used & each.keys())
    return names


class _Globals:
    """Modules that were imported before the run. Each rank starts from a copy of their globals."""

    def __init__(
        self,
        function: Callable[..., Any] | None,
        per_rank: frozenset[str],
        aliases: Mapping[int, Any],
    ) -> None:
        self._aliases = aliases
        modules = list(sys.modules.items())
        spaces = [vars(module) for name, module in modules if _is_users(name, module, per_rank)]
        plain = _plain_function(function)
        if isinstance(plain, FunctionType) and _package(plain.__module__) not in _NEVER_THE_USERS:
            spaces.append(plain.__globals__)
        self._namespaces = {id(space): space for space in spaces}
        self._used = _names_used_by(function, self._namespaces) if function else set()

    def read(self) -> list[Namespace]:
        return [space.copy() for space in self._namespaces.values()]

    def write(self, values: list[Namespace]) -> None:
        for space, value in zip(self._namespaces.values(), values, strict=True):
            for name in space.keys() - value.keys():
                # torch.compile keeps its products there, for all ranks.
                if not name.startswith("__"):
                    del space[name]
            space.update(value)

    def first(self, _rank: int, callers: list[Namespace]) -> list[Namespace]:
        # Shared, so that two names for one object, or an optimiser and its model, stay linked.
        copies: dict[int, Any] = {}
        return [
            {name: self._own_copy(name, value, copies) for name, value in space.items()}
            for space in callers
        ]

    def _own_copy(self, name: str, value: Any, copies: dict[int, Any]) -> Any:
        # Not isinstance, which would wake a lazy proxy.
        if issubclass(type(value), list | dict | set) and not name.startswith("__"):
            if id(value) not in copies:
                copies[id(value)] = copy.copy(value)
            return copies[id(value)]
        # These can be large, so only those that the function may use are copied.
        if name in self._used and _holds_tensors(value):
            return copy.deepcopy(value, copies)
        return self._aliases.get(id(value), value)


def _holds_tensors(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value.is_leaf)
    return isinstance(value, torch.nn.Module | torch.optim.Optimizer | torch.Generator)


def module_settings(
    function: Callable[..., Any] | None, per_rank: frozenset[str], aliases: Mapping[int, Any]
) -> list[Setting]:
    """`aliases` replace, by `id`, what modules imported by name before it was patched."""
    earlier = _Globals(function, per_rank, aliases)
    return [
        Setting(earlier.read, earlier.write, earlier.first),
        Setting(_Imports(per_rank).take, sys.modules.update),
        # A rank may wait for others in the middle of importing a module that they import too.
        attribute(importlib.import_module("importlib._bootstrap"), "_module_locks", dict),
    ]
