"""Gives each rank its own logging, since scripts silence most ranks, or give each a file."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from .globals import Namespace
from .modules import is_users_frame
from .settings import Setting

States = dict[logging.Logger, dict[str, Any]]

_FIELDS = ("level", "handlers", "filters", "propagate", "disabled")
_get_logger = logging.getLogger


def _state(logger: logging.Logger) -> dict[str, Any]:
    return {field: getattr(logger, field) for field in _FIELDS}


def _copied(state: dict[str, Any]) -> dict[str, Any]:
    return state | {"handlers": list(state["handlers"]), "filters": list(state["filters"])}


def _disable(level: int) -> None:
    if level != logging.root.manager.disable:
        logging.disable(level)


class Loggers:
    """The root and those that the user's code names. A library sets up its own once, for all."""

    def __init__(self, modules: Iterable[Namespace]) -> None:
        values = (value for module in modules for value in module.values())
        named = [value for value in values if issubclass(type(value), logging.Logger)]
        self._first = {logger: _copied(_state(logger)) for logger in (logging.root, *named)}

    def get_logger(self, name: str | None = None) -> logging.Logger:
        logger = _get_logger(name)
        if logger not in self._first and is_users_frame(sys._getframe(1)):
            self._first[logger] = _copied(_state(logger))
        return logger

    def settings(self) -> list[Setting]:
        return [
            Setting(self._read, self._write, lambda _rank, _callers: {}),
            Setting(lambda: logging.root.manager.disable, _disable),
        ]

    def _read(self) -> States:
        return {logger: _state(logger) for logger in self._first}

    def _write(self, states: States) -> None:
        for logger, first in self._first.items():
            state = states.get(logger) or _copied(first)
            if logger.level != state["level"]:
                logger.setLevel(state["level"])  # It also clears the cached levels.
            vars(logger).update(state)
