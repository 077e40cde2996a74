"""Sorts the values in the files into ranks' inputs, outputs and parameters."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native
from .._dtypes import dtype_name, unsupported_dtype
from .._native import InputError
from .._parameters import Value, to_value
from .._tensors import error_context, is_torch, to_native
from .discovery import Source, path_for_rank, require_every_rank
from .formats import UnsupportedTensor, read_file, view_raw_bits

_ROLE_PREFIX = re.compile(r"(input|output)s?\.(.+)", re.DOTALL)
#: What PyTorch, Triton's kernels and Hugging Face call our parameters.
_USUAL_NAMES = {"is_causal": "causal", "sm_scale": "softmax_scale", "num_experts_per_tok": "top_k"}


@dataclass
class Naming:
    """What the flags say about the names in the files."""

    renamed: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    bfloat16: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Found:
    value: Any
    path: Path


def _split_role(name: str, role: str | None) -> tuple[str, str | None]:
    match = _ROLE_PREFIX.fullmatch(name)
    return (match[2], match[1]) if match else (name, role)


def _matches(patterns: list[str], *names: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def _is_tensor(value: Any) -> bool:
    return is_torch(value) or (isinstance(value, np.ndarray) and value.dtype.kind not in "SU")


def _whole_number_in(value: Any) -> int | None:
    if _is_tensor(value) and value.ndim == 0:
        value = value.item()
    return value if isinstance(value, int) else None


class Assembly:
    def __init__(self, algorithm: _native.Algorithm, naming: Naming, given: dict[str, str]) -> None:
        self._algorithm = algorithm
        self._naming = naming
        self._given = given
        self._known = {"input": algorithm.inputs, "output": algorithm.outputs}
        #: By rank, role and name. Shared tensors have the rank None.
        self._tensors: dict[tuple[int | None, str, str], Found] = {}
        self._parameters: dict[str, Found] = {}
        self._world_size: Found | None = None
        self._sources: list[Source] = []
        self._unused_names = set(naming.renamed)
        #: The names of the values that were left out.
        self.ignored: set[str] = set()

    def add(self, source: Source) -> None:
        contents = read_file(source.path)
        self._sources.append(source)
        with error_context(source.path):
            saved_for = contents.metadata.get("algorithm", self._algorithm.name)
            if saved_for != self._algorithm.name:
                raise InputError(f"it was saved for {saved_for!r}; import it as that")
            self._add_world_size(contents.metadata.get("world_size", source.world_size), source)
            for name, value in contents.metadata.get("parameters", {}).items():
                self._add_parameter(name, value, source)
            for name, value in contents.values.items():
                if value is not None:
                    self._add_value(name or source.lone_name or "tensor", value, source)

    def _add_world_size(self, world_size: int | None, source: Source) -> None:
        if world_size is None:
            return
        first = self._world_size = self._world_size or Found(world_size, source.path)
        if first.value != world_size:
            raise InputError(
                f"its world has {world_size} ranks, and that of {first.path} has {first.value}; "
                "keep one run in a folder"
            )

    def _add_place(self, key: str, number: int, source: Source) -> None:
        if key == "world_size":
            self._add_world_size(number, source)
        elif source.rank not in (None, number):
            raise InputError(
                f"its path says rank {source.rank}, but its key 'rank' says {number}; "
                "rename the file, or use --ignore rank"
            )

    def _add_parameter(self, name: str, value: Any, source: Source) -> None:
        if name in self._given:
            return
        ours = Found(to_value(name, value), source.path)
        first = self._parameters.setdefault(name, ours)
        if first.value != ours.value:
            raise InputError(
                f"parameter {name!r} is {ours.value!r}, but {first.value!r} in {first.path}; "
                f"choose with --set {name}=VALUE"
            )

    def _rename(self, stored: str, role: str | None) -> tuple[str, str | None]:
        name, role = _split_role(stored, role)
        for key in (stored, f"{role}s.{name}", name):
            if key in self._naming.renamed:
                self._unused_names.discard(key)
                return _split_role(self._naming.renamed[key], role)
        if name == "tensor" and role == "output" and "y" in self._algorithm.outputs:
            return "y", role
        if name == "tensor" and role == "output" and "out" in self._algorithm.outputs:
            return "out", role
        return "x" if name == "tensor" and "x" in self._algorithm.inputs else name, role

    def _role_of(self, name: str, said: str | None) -> str | None:
        """A path's or a flag's word is needed only for names that both sides have."""
        roles = [role for role, names in self._known.items() if name in names]
        return said if said in roles else next(iter(roles), None)

    def _add_value(self, stored: str, value: Any, source: Source) -> None:
        name, said = self._rename(stored, source.role)
        role = self._role_of(name, said)
        last = name.rpartition(".")[2]
        last = _USUAL_NAMES.get(last, last)
        if _matches(self._naming.ignored, stored, name):
            self.ignored.add(stored)
        elif role:
            with error_context(repr(stored)):
                is_bits = _matches(self._naming.bfloat16, stored, name)
                self._add_tensor(role, name, _tensor_of(value, is_bits), source)
        elif last in self._algorithm.parameters:
            self._add_parameter(last, value, source)
        elif last in ("rank", "world_size") and (number := _whole_number_in(value)) is not None:
            self._add_place(last, number, source)
        elif _is_tensor(value) or isinstance(value, UnsupportedTensor):
            known = self._known[said] if said else [*self._known["input"], *self._known["output"]]
            raise InputError(
                f"{self._algorithm.name} has no tensor {name!r} "
                f"({_native.suggest(name, list(dict.fromkeys(known)))}); "
                f"rename it with --map {stored}=NAME, or leave it out with --ignore {stored}"
            )
        else:
            self.ignored.add(stored)

    def _add_tensor(self, role: str, name: str, array: _native.Array, source: Source) -> None:
        first = self._tensors.get((source.rank, role, name)) or self._tensors.get(
            (None, role, name)
        )
        if first:
            both = all(name in names for names in self._known.values())
            remedy = "name the outputs' files with --outputs" if both else "leave one out"
            if source.role and source.role != role:
                meant = self._known[source.role][0]
                remedy = (
                    f"if it is an {source.role}, say which: --map {source.role}s.{name}={meant}"
                )
            raise InputError(f"{role} {name!r} is also in {first.path}; {remedy}")
        self._tensors[source.rank, role, name] = Found(array, source.path)

    def _side(self, role: str, world_size: int) -> list[dict[str, _native.Array]]:
        ranks: list[dict[str, _native.Array]] = [{} for _ in range(world_size)]
        for (rank, its_role, name), found in self._tensors.items():
            if its_role == role:
                for tensors in ranks if rank is None else [ranks[rank]]:
                    tensors[name] = found.value
        return ranks if role == "input" or any(ranks) else []

    def _resolved_parameters(self) -> dict[str, Value]:
        stored = {name: found.value for name, found in self._parameters.items()}
        try:
            return self._algorithm.resolve(stored | self._given)
        except InputError as error:
            for name, found in self._parameters.items():
                if re.search(rf"\b{name}\b", str(error)):
                    raise InputError(f"{found.path}: {error}") from None
            raise

    def fixture(self, world_size: int | None) -> _native.Fixture:
        """Checked as `validate` would, so that a message can name the files at fault."""
        for name in sorted(self._unused_names):
            raise InputError(f"--map renames {name!r}, which is in no file; check its spelling")
        if world_size is None:
            last = max(source.rank or 0 for source in self._sources)
            world_size = self._world_size.value if self._world_size else last + 1
        require_every_rank(self._sources, world_size)
        fixture = _native.Fixture()
        fixture.algorithm = self._algorithm.name
        fixture.parameters = self._resolved_parameters()
        fixture.inputs = self._side("input", world_size)
        fixture.outputs = self._side("output", world_size)
        try:
            _native.check_outputs(fixture)
        except InputError as error:
            message = re.sub(r" as /ranks/\S+", "", str(error))
            raise InputError(f"{self._files_behind(message)}: {message}") from None
        return fixture

    def _files_behind(self, message: str) -> str:
        """The files of the ranks and the tensor that the library's message speaks of."""
        ranks = dict.fromkeys(int(rank) for rank in re.findall(r"\brank (\d+)", message)) or [0]
        subject = re.search(r"\b(input|output) '(\w+)'", message)
        role, name = subject.groups() if subject else ("input", "")
        return " and ".join(dict.fromkeys(self._file_for(rank, role, name) for rank in ranks))

    def _file_for(self, rank: int, role: str, name: str) -> str:
        """The one that has the tensor, or that should."""
        paths = {key: found.path for key, found in self._tensors.items()}
        own = [paths[key] for key in ((rank, role, name), (None, role, name)) if key in paths]
        own += [path for key, path in paths.items() if key[:2] == (rank, role)]
        for (other, *tensor), path in paths.items():
            if not own and other is not None and tensor == [role, name]:
                return path_for_rank(path, other, rank)
        own += [source.path for source in self._sources if source.rank == rank]
        return str(own[0])


def _tensor_of(value: Any, is_bfloat16_bits: bool) -> _native.Array:
    if isinstance(value, UnsupportedTensor):
        raise unsupported_dtype(value.dtype)
    if is_bfloat16_bits:
        return to_native(view_raw_bits(value, "bfloat16"))
    if _is_tensor(value) and dtype_name(value) in ("int16", "uint16"):
        raise InputError(
            f"the tensor's dtype is {dtype_name(value)}; if the values are the raw bits of "
            "bfloat16, say so with --bfloat16"
        )
    return to_native(value)
