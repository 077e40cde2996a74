"""State that Python keeps once a process, and that each rank needs for itself."""

import builtins
import contextlib
import copy
import multiprocessing
import os
import random
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._patching import set_variable


class Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    #: A rank's first value, from its index and the caller's value.
    first: Callable[[int, Any], Any] = lambda _rank, callers: callers


def attribute(owner: Any, name: str, fresh: Callable[[], Any] | None = None) -> Setting:
    """It starts as `fresh()`, or else as the caller's."""
    return Setting(
        lambda: getattr(owner, name),
        lambda value: setattr(owner, name, value),
        lambda _rank, callers: callers if fresh is None else fresh(),
    )


def variable(name: str, first: Callable[[int], str]) -> Setting:
    """An environment variable."""
    return Setting(
        lambda: os.environ.get(name),
        lambda value: set_variable(name, value),
        lambda rank, _: first(rank),
    )


def _directory() -> str | None:
    """None if it has been removed."""
    with contextlib.suppress(OSError):
        return os.getcwd()  # noqa: PTH109
    return None


def _enter_directory(path: str | None) -> None:
    if path is not None and path != _directory():
        with contextlib.suppress(OSError):
            os.chdir(path)


def _numpy_state() -> Any:
    state: Any = np.random.get_state(legacy=False)
    # NumPy reads the key back word by word, which is several times faster from a list.
    if "key" in state["state"]:
        state["state"]["key"] = state["state"]["key"].tolist()
    return state


def _generators() -> list[Setting]:
    """They differ by rank, as processes' do, so that a missing seed shows. Runs still repeat."""
    return [
        Setting(
            torch.default_generator.get_state,
            torch.default_generator.set_state,
            lambda rank, _: torch.Generator().manual_seed(rank).get_state(),
        ),
        Setting(random.getstate, random.setstate, lambda rank, _: random.Random(rank).getstate()),
        Setting(
            _numpy_state,
            np.random.set_state,
            lambda rank, _: np.random.RandomState(rank).get_state(legacy=False),
        ),
    ]


def process_settings() -> list[Setting]:
    return [
        *_generators(),
        Setting(torch.get_default_dtype, torch.set_default_dtype),
        Setting(_directory, _enter_directory),
        Setting(
            lambda: multiprocessing.get_start_method(allow_none=True),
            lambda method: multiprocessing.set_start_method(method, force=True),
            lambda _rank, _callers: None,
        ),
        # Scripts often silence every rank but the first.
        *(attribute(sys, name) for name in ("stdout", "stderr", "excepthook")),
        # catch_warnings puts back what it found, which must not be another rank's.
        *(attribute(warnings, name) for name in ("filters", "showwarning", "_showwarnmsg_impl")),
        attribute(builtins, "print"),
        attribute(sys, "argv")._replace(first=lambda _rank, callers: copy.copy(callers)),
    ]


class Switch:
    """Keeps one rank's values in force at a time. Only that rank's thread is running."""

    def __init__(self, settings: Sequence[Setting]) -> None:
        self._settings = settings
        self._callers = [setting.read() for setting in settings]
        self._saved: dict[int, list[Any]] = {}
        self._holder: int | None = None
        #: A rank that a second Ctrl-C abandoned may wake afterwards.
        self.is_handed_back = False

    def hand_to(self, rank: int) -> None:
        if rank == self._holder or self.is_handed_back:
            return
        if self._holder is not None:
            self._saved[self._holder] = [setting.read() for setting in self._settings]
        self._holder = rank
        self._write(self._saved.pop(rank) if rank in self._saved else self._first_values(rank))

    def hand_back(self) -> None:
        self.is_handed_back = True
        # Reading may take a rank's things away, as it does its modules.
        for setting in self._settings:
            setting.read()
        self._write(self._callers)
        self._saved.clear()

    def _first_values(self, rank: int) -> list[Any]:
        pairs = zip(self._settings, self._callers, strict=True)
        return [setting.first(rank, callers) for setting, callers in pairs]

    def _write(self, values: Sequence[Any]) -> None:
        for setting, value in zip(self._settings, values, strict=True):
            setting.write(value)
