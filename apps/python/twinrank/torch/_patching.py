"""Ways to change torch and other packages for the length of a run."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, NoReturn

#: The function that `Patches.wrap` has replaced, which its wrapper gets first.
Original = Callable[..., Any]


def unsupported(what: str, remedy: str) -> NoReturn:
    raise NotImplementedError(f"twinrank.torch does not support {what}; {remedy}")


def refusal(what: str, remedy: str) -> Callable[..., NoReturn]:
    return lambda *_args, **_kwargs: unsupported(what, remedy)


def is_inside_torch(frame: FrameType) -> bool:
    """This package's own code counts as torch's."""
    name = frame.f_globals.get("__name__") or ""
    return name == "torch" or name.startswith(("torch.", "twinrank.torch."))


def set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


class _TwoFaced:
    """A module's attribute that has one value inside torch, and another for all other code."""

    def __init__(self, name: str, outside: Any) -> None:
        self._name, self._outside = name, outside

    def __get__(self, module: ModuleType | None, _kind: type) -> Any:
        if module is None or not is_inside_torch(sys._getframe(1)):
            return self._outside
        try:
            return vars(module)[self._name]
        except KeyError:
            raise AttributeError(self._name) from None

    def __set__(self, module: ModuleType, value: Any) -> None:
        if is_inside_torch(sys._getframe(1)):
            vars(module)[self._name] = value
        else:
            self._outside = value


class _ImportWatcher:
    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self._name, self._action = name, action
        self._is_searching = False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self._action(module)

            loader.exec_module = execute_and_act
        return spec


class Patches(contextlib.ExitStack):
    """Each change lasts until the `with` block ends."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def add(self, owner: Any, name: str, value: Any) -> None:
        """Unless the owner has such an attribute."""
        if not hasattr(owner, name):
            setattr(owner, name, value)
            self.callback(delattr, owner, name)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the original function, and then the arguments."""
        original = getattr(owner, name)

        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        wrapped.__wrapped__ = original  # type: ignore[attr-defined]
        self.set(owner, name, wrapped)

    def set_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            self.callback(set_variable, name, os.environ.get(name))
            os.environ[name] = value

    def set_outside_torch(self, module: ModuleType, values: Mapping[str, Any]) -> None:
        """Code outside torch finds these attributes on the module. Torch keeps its own."""
        attributes = {name: _TwoFaced(name, value) for name, value in values.items()}
        self.set(module, "__class__", type("module", (type(module),), attributes))

    def add_finder(self, finder: Any, is_last: bool = False) -> None:
        sys.meta_path.insert(len(sys.meta_path) if is_last else 0, finder)
        self.callback(sys.meta_path.remove, finder)

    def after_import(self, name: str, action: Callable[[Any], None]) -> None:
        """For a module that is slow to import, or may not be installed."""
        if name in sys.modules:
            action(sys.modules[name])
        else:
            self.add_finder(_ImportWatcher(name, action))
