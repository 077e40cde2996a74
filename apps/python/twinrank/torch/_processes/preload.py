"""Imports the installed packages that a script needs before the fork, so that ranks share them."""

import ast
import contextlib
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from .._installed import is_installed
from .._patching import Patches

#: After a statement that has one of these, an import may give something else.
_CHANGES_IMPORTS = re.compile(
    r"environ\[[^\]]*\] = |environ\.(setdefault|update|pop)|putenv|sys\.(path|modules)"
)
#: Torch imports its compiler, which takes seconds, on the first use of these.
_NEEDS_COMPILER = re.compile(r"optim|compile|backward|autograd|[Tt]rain")


class ReadsRankError(Exception):
    """A package reads a variable such as RANK while it is imported, so each rank must import it."""

    def __init__(self, package: str) -> None:
        self.package = package


def module_file(name: str, last: Iterable[str] = ()) -> str | None:
    """The module's file, found without importing its packages. `last` is tried in a package."""
    folders, file = None, None
    for part in (*name.split("."), *last):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        if spec.submodule_search_locations is None:
            return spec.origin
        folders, file = list(spec.submodule_search_locations), spec.origin
    return file


def _unconditional(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        if isinstance(statement, ast.Try):
            yield from _unconditional(statement.body)
        elif not isinstance(statement, ast.FunctionDef | ast.ClassDef):
            yield statement


class _Preloader:
    def __init__(self, per_rank: frozenset[str]) -> None:
        self._per_rank = per_rank
        self.seen: set[Path] = set()
        self.package = ""
        #: The packages whose import has read a variable that differs by rank.
        self.readers: list[str] = []

    def follow(self, path: Path) -> bool:
        """Says whether later imports are safe to make early."""
        if path in self.seen or path.suffix != ".py":
            return True
        self.seen.add(path)
        try:
            tree = ast.parse(path.read_bytes())
        except (OSError, SyntaxError, ValueError):
            return False  # The ranks will report it.
        if _NEEDS_COMPILER.search(ast.unparse(tree)):
            self.load("torch._dynamo")
        for statement in _unconditional(tree.body):
            if isinstance(statement, ast.Import):
                is_safe = all(
                    self._import(each.name, _used(tree, each)) for each in statement.names
                )
            elif isinstance(statement, ast.ImportFrom) and statement.level > 0:
                is_safe = self._follow_relative(path, statement)
            elif isinstance(statement, ast.ImportFrom):
                names = [each.name for each in statement.names]
                is_safe = self._import(statement.module or "", names)
            else:
                is_safe = not _CHANGES_IMPORTS.search(ast.unparse(statement))
            if not is_safe:
                return False
        return True

    def load(self, module: str, names: Iterable[str] = ()) -> None:
        self.package = module.partition(".")[0]
        if self.package in self._per_rank:
            return
        # The ranks will report an import that fails.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
            # Packages such as transformers import a submodule only when it is named.
            __import__(module, fromlist=[name for name in names if name != "*"])

    def _import(self, module: str, names: list[str]) -> bool:
        top = module.partition(".")[0]
        spec = PathFinder.find_spec(top)
        places = (spec.submodule_search_locations or [str(spec.origin)]) if spec else []
        if top in sys.modules or all(map(is_installed, places)):
            self.load(module, names)
            return True
        files = map(module_file, (top, module, *(f"{module}.{name}" for name in names)))
        return all(self.follow(Path(file)) for file in files if file)

    def _follow_relative(self, path: Path, statement: ast.ImportFrom) -> bool:
        base = path.parents[statement.level - 1].joinpath(*(statement.module or "").split("."))
        stems = [base, *(base / each.name for each in statement.names)]
        files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
        return all(self.follow(file) for file in files if file.is_file())


def _used(tree: ast.AST, imported: ast.alias) -> list[str]:
    """The attributes of an imported module that the file names."""
    name = imported.asname or imported.name
    attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return [each.attr for each in attributes if getattr(each.value, "id", None) == name]


def preload(
    script: str | None, modules: Iterable[str], per_rank: frozenset[str], variables: Iterable[str]
) -> list[Path]:
    """Gives the script, and those of the user's own files that it was seen to import.

    Raises ReadsRankError if an import reads one of the `variables`, which differ by rank.
    """
    preloader = _Preloader(per_rank)

    def read_variable(read: Callable[..., str], environment: Any, name: str) -> str:
        # Torch's own modules are imported in any case, and use the rank only to label their logs.
        if name in variables and preloader.package != "torch":
            preloader.readers.append(preloader.package)
        return read(environment, name)

    with Patches() as patches:
        patches.wrap(type(os.environ), "__getitem__", read_variable)
        for module in modules:
            preloader.load(module)
        if script is not None:
            preloader.follow(Path(script))
    if preloader.readers:
        raise ReadsRankError(preloader.readers[0])
    return sorted(preloader.seen)
