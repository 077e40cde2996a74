"""Finds the ranks that a script singles out, as in `if rank == 517`, so that they are run too."""

import ast
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_RANK = re.compile(r"rank", re.IGNORECASE)


def _integers(node: ast.AST, constants: dict[str, list[int]]) -> Iterator[int]:
    for each in ast.walk(node):
        if isinstance(each, ast.Constant) and re.fullmatch(r"[0-9]{1,7}", str(each.value)):
            yield int(str(each.value))
        elif isinstance(each, ast.Name):
            yield from constants.get(each.id, ())


def _in_tree(tree: ast.Module) -> Iterator[int]:
    constants: dict[str, list[int]] = {}
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            constants[statement.targets[0].id] = list(_integers(statement.value, {}))
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            for own, other in itertools.permutations((node.left, node.comparators[0])):
                if _RANK.search(ast.unparse(own)):
                    yield from _integers(other, constants)


def named_ranks(files: Iterable[Path], arguments: Sequence[str]) -> list[int]:
    """In the user's own files, and in the script's flags such as `--slow-rank 5`."""
    found = re.findall(r"(?:^| )--?\S*rank\S*?[ =]([0-9]{1,7})(?= |$)", " ".join(arguments))
    ranks = list(map(int, found))
    for file in files:
        try:
            ranks += _in_tree(ast.parse(file.read_bytes()))
        except (OSError, SyntaxError, ValueError):
            continue  # The ranks will report it.
    return list(dict.fromkeys(ranks))
