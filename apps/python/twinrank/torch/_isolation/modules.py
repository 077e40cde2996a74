"""Tells the user's modules from libraries, and gives each rank its own imports of the former."""

import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any

from .._installed import is_installed
from .globals import Namespace, plain_function
from .settings import Setting, attribute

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
    return package in per_rank or not is_installed(place)


def is_users_frame(frame: FrameType) -> bool:
    package = _package(frame.f_globals.get("__name__"))
    if package in _NEVER_THE_USERS:
        return False
    return not is_installed(frame.f_code.co_filename)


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


def users_namespaces(
    function: Callable[..., Any] | None, per_rank: frozenset[str]
) -> list[Namespace]:
    """Those of the modules that are already imported, and the function's own."""
    modules = list(sys.modules.items())
    spaces = [vars(module) for name, module in modules if _is_users(name, module, per_rank)]
    plain = plain_function(function)
    if isinstance(plain, FunctionType) and _package(plain.__module__) not in _NEVER_THE_USERS:
        spaces.append(plain.__globals__)
    return list({id(space): space for space in spaces}.values())


def import_settings(per_rank: frozenset[str]) -> list[Setting]:
    return [
        Setting(_Imports(per_rank).take, sys.modules.update),
        # A rank may wait for others in the middle of importing a module that they import too.
        attribute(importlib.import_module("importlib._bootstrap"), "_module_locks", dict),
    ]
