"""Builds a fixture from the values in the imported files.

Each value becomes an input, an output or a parameter, according to its name after --map. Other
numbers and strings are ignored, and other tensors are refused. A *role* is "input" or "output".
"""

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
from .._reading import is_utf8
from .._tensors import error_context, is_torch, to_native
from .discovery import Source, path_for_rank, require_every_rank
from .formats import UnsupportedTensor, read_file, view_raw_bits

#: A key such as "outputs.y", from a nested dict or from --map.
_ROLE_PREFIX = re.compile(r"(input|output)s?\.(.+)", re.DOTALL)
#: Other names for twinrank's parameters, from PyTorch, Triton's kernels and Hugging Face.
_PARAMETER_ALIASES = {
    "is_causal": "causal",
    "sm_scale": "softmax_scale",
    "attn_logit_softcapping": "softcap",
    "num_experts_per_tok": "top_k",
    "n_routed_experts": "num_experts",
}


@dataclass
class NameFlags:
    """The values of --map, --ignore, and flags such as --bfloat16. Lists hold shell patterns."""

    renamed: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    #: For each number format, the names of the tensors that hold its raw bits.
    raw_bits: dict[str, list[str]] = field(default_factory=dict)

    def format_of_raw_bits(self, *names: str) -> str | None:
        formats = [dtype for dtype, patterns in self.raw_bits.items() if _matches(patterns, *names)]
        if len(formats) > 1:
            flags = " and ".join(f"--{dtype.replace('_', '-')}" for dtype in formats)
            raise InputError(f"{flags} both name the tensor; leave it out of one")
        return next(iter(formats), None)


@dataclass(frozen=True)
class SourcedValue:
    """A value, with the file that it came from for error messages."""

    value: Any
    path: Path


def _split_role(name: str, role: str | None) -> tuple[str, str | None]:
    """Turns "outputs.y" into ("y", "output"). A name without such a prefix keeps `role`."""
    match = _ROLE_PREFIX.fullmatch(name)
    return (match[2], match[1]) if match else (name, role)


def _matches(patterns: list[str], *names: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def _is_tensor(value: Any) -> bool:
    """NumPy's arrays of strings, whose kinds are S and U, are parameters and not tensors."""
    return is_torch(value) or (isinstance(value, np.ndarray) and value.dtype.kind not in "SU")


def _whole_number_in(value: Any) -> int | None:
    if _is_tensor(value) and value.ndim == 0:
        value = value.item()
    return value if isinstance(value, int) else None


class FixtureBuilder:
    """Collects the values of one file after another with `add`, and then makes the fixture."""

    def __init__(
        self, algorithm: _native.Algorithm, naming: NameFlags, overrides: dict[str, str]
    ) -> None:
        self._algorithm = algorithm
        self._naming = naming
        #: The parameters from --set, which override those in the files.
        self._overrides = overrides
        self._names_by_role = {"input": algorithm.inputs, "output": algorithm.outputs}
        #: By rank, role and name. Shared tensors have the rank None.
        self._tensors: dict[tuple[int | None, str, str], SourcedValue] = {}
        self._parameters: dict[str, SourcedValue] = {}
        self._world_size: SourcedValue | None = None
        self._sources: list[Source] = []
        #: The keys of --map that have matched nothing so far.
        self._unmatched_renames = set(naming.renamed)
        #: The names of the values that were left out.
        self.ignored: set[str] = set()

    def add(self, source: Source) -> None:
        contents = read_file(source.path)
        self._sources.append(source)
        with error_context(source.path):
            saved_for = contents.metadata.get("algorithm", self._algorithm.name)
            if saved_for != self._algorithm.name:
                raise InputError(
                    f"the file was saved for {saved_for!r}; import it as that algorithm"
                )
            self._add_world_size(contents.metadata.get("world_size", source.world_size), source)
            for name, value in contents.metadata.get("parameters", {}).items():
                self._add_parameter(name, value, source)
            for name, value in contents.values.items():
                if value is not None:
                    self._add_value(name or source.unnamed_tensor_name or "tensor", value, source)

    def _add_world_size(self, world_size: int | None, source: Source) -> None:
        if world_size is None:
            return
        if self._world_size is None:
            self._world_size = SourcedValue(world_size, source.path)
        first = self._world_size
        if first.value != world_size:
            raise InputError(
                f"the file's world size is {world_size}, but {first.path} has {first.value}; "
                "keep each run in its own folder"
            )

    def _add_rank_or_world_size(self, key: str, number: int, source: Source) -> None:
        if key == "world_size":
            self._add_world_size(number, source)
        elif source.rank not in (None, number):
            raise InputError(
                f"the path says rank {source.rank}, but the key 'rank' says {number}; "
                "rename the file, or use --ignore rank"
            )

    def _add_parameter(self, name: str, value: Any, source: Source) -> None:
        if name in self._overrides:
            return
        found = SourcedValue(to_value(name, value), source.path)
        if not is_utf8(f"{name}={found.value}"):
            raise InputError(
                f"parameter {name!r:.60} is {found.value!r:.60}, which is not UTF-8; "
                "save the file again"
            )
        first = self._parameters.setdefault(name, found)
        if first.value != found.value:
            raise InputError(
                f"parameter {name!r} is {found.value!r}, but {first.value!r} in {first.path}; "
                f"choose with --set {name}=VALUE"
            )

    def _rename(self, file_key: str, role: str | None) -> tuple[str, str | None]:
        """The algorithm's name for the key `file_key`, and the role that the key or path gives."""
        name, role = _split_role(file_key, role)
        for key in (file_key, f"{role}s.{name}", name):
            if key in self._naming.renamed:
                self._unmatched_renames.discard(key)
                return _split_role(self._naming.renamed[key], role)
        # `add` calls a tensor with no name "tensor". It is the algorithm's main input or output.
        if name == "tensor" and role == "output" and "y" in self._algorithm.outputs:
            return "y", role
        if name == "tensor" and role == "output" and "out" in self._algorithm.outputs:
            return "out", role
        if name == "tensor" and "x" in self._algorithm.inputs:
            return "x", role
        return name, role

    def _role_of(self, name: str, stated_role: str | None) -> str | None:
        """The algorithm's role for `name`, or None if the algorithm has no such tensor.

        The role that a path or a flag states matters only if `name` is both an input and an output.
        """
        roles = [role for role, names in self._names_by_role.items() if name in names]
        return stated_role if stated_role in roles else next(iter(roles), None)

    def _add_value(self, file_key: str, value: Any, source: Source) -> None:
        """Takes one value as a tensor, a parameter, a rank or a world size, or else ignores it.

        `file_key` is the value's key in the file, before --map.
        """
        name, stated_role = self._rename(file_key, source.role)
        role = self._role_of(name, stated_role)
        # A parameter may be nested, as in "config.causal".
        short_name = name.rpartition(".")[2]
        short_name = _PARAMETER_ALIASES.get(short_name, short_name)
        if _matches(self._naming.ignored, file_key, name):
            self.ignored.add(file_key)
        elif role:
            with error_context(repr(file_key)):
                raw_format = self._naming.format_of_raw_bits(file_key, name)
                self._add_tensor(role, name, _tensor_of(value, raw_format), source)
        elif short_name in self._algorithm.parameters:
            self._add_parameter(short_name, value, source)
        elif (
            short_name in ("rank", "world_size") and (number := _whole_number_in(value)) is not None
        ):
            self._add_rank_or_world_size(short_name, number, source)
        elif _is_tensor(value) or isinstance(value, UnsupportedTensor):
            raise self._unknown_tensor(file_key, name, stated_role)
        else:
            self.ignored.add(file_key)

    def _unknown_tensor(self, file_key: str, name: str, stated_role: str | None) -> InputError:
        if not is_utf8(name):
            return InputError(f"the tensor's name {name!r:.60} is not UTF-8; rename the tensor")
        roles = [stated_role] if stated_role else ["input", "output"]
        known = dict.fromkeys(each for role in roles for each in self._names_by_role[role])
        return InputError(
            f"{self._algorithm.name} has no tensor {name!r} "
            f"({_native.suggest(name, list(known))}); "
            f"rename it with --map {file_key}=NAME, or leave it out with --ignore {file_key}"
        )

    def _add_tensor(self, role: str, name: str, array: _native.Array, source: Source) -> None:
        shared = self._tensors.get((None, role, name))
        if first := self._tensors.get((source.rank, role, name), shared):
            # The usual cause of a duplicate is an output that was taken for an input.
            has_both_roles = all(name in names for names in self._names_by_role.values())
            remedy = (
                "name the outputs' files with --outputs"
                if has_both_roles
                else "leave one of the files out"
            )
            if source.role and source.role != role:
                example = self._names_by_role[source.role][0]
                remedy = (
                    f"if this tensor is an {source.role}, say which: "
                    f"--map {source.role}s.{name}={example}"
                )
            raise InputError(f"{role} {name!r} is also in {first.path}; {remedy}")
        self._tensors[source.rank, role, name] = SourcedValue(array, source.path)

    def _tensors_by_rank(self, role: str, world_size: int) -> list[dict[str, _native.Array]]:
        """Every rank's inputs or outputs. If there are no outputs at all, the list is empty."""
        ranks: list[dict[str, _native.Array]] = [{} for _ in range(world_size)]
        for (rank, tensor_role, name), found in self._tensors.items():
            if tensor_role == role:
                owners = ranks if rank is None else [ranks[rank]]
                for tensors in owners:
                    tensors[name] = found.value
        return ranks if role == "input" or any(ranks) else []

    def _resolved_parameters(self) -> dict[str, Value]:
        from_files = {name: found.value for name, found in self._parameters.items()}
        try:
            return self._algorithm.resolve(from_files | self._overrides)
        except InputError as error:
            # If the message names a parameter that came from a file, blame that file.
            for name, found in self._parameters.items():
                if re.search(rf"\b{name}\b", str(error)):
                    raise InputError(f"{found.path}: {error}") from None
            raise

    def fixture(self, world_size: int | None) -> _native.Fixture:
        """The finished fixture. `world_size` is --world, if that was given.

        The shapes are checked here, as `validate` would check them, because only the importer can
        name the file at fault.
        """
        if self._unmatched_renames:
            name = min(self._unmatched_renames)
            raise InputError(f"--map renames {name!r}, which is in no file; check its spelling")
        if world_size is None:
            last_rank = max(source.rank or 0 for source in self._sources)
            world_size = self._world_size.value if self._world_size else last_rank + 1
        require_every_rank(self._sources, world_size)
        fixture = _native.Fixture()
        fixture.algorithm = self._algorithm.name
        fixture.parameters = self._resolved_parameters()
        fixture.inputs = self._tensors_by_rank("input", world_size)
        fixture.outputs = self._tensors_by_rank("output", world_size)
        try:
            _native.check_outputs(fixture)
        except InputError as error:
            # A location inside the fixture means nothing to the user, who has no fixture yet.
            message = re.sub(r" as /ranks/\S+", "", str(error))
            raise InputError(f"{self._files_mentioned_in(message)}: {message}") from None
        return fixture

    def _files_mentioned_in(self, message: str) -> str:
        """The files of the ranks and the tensor that the library's error message mentions."""
        ranks = dict.fromkeys(int(rank) for rank in re.findall(r"\brank (\d+)", message)) or [0]
        subject = re.search(r"\b(input|output) '(\w+)'", message)
        role, name = subject.groups() if subject else ("input", "")
        return " and ".join(dict.fromkeys(self._file_for(rank, role, name) for rank in ranks))

    def _file_for(self, rank: int, role: str, name: str) -> str:
        """The file that holds a rank's tensor or, if the tensor is missing, that should hold it."""
        # In order of preference: the tensor's own file, a file with this rank's other inputs or
        # outputs, a path guessed from another rank's file, and any file of this rank.
        paths = {key: found.path for key, found in self._tensors.items()}
        candidates = [
            paths[key] for key in ((rank, role, name), (None, role, name)) if key in paths
        ]
        candidates += [path for key, path in paths.items() if key[:2] == (rank, role)]
        for (other, *tensor), path in paths.items():
            if not candidates and other is not None and tensor == [role, name]:
                return path_for_rank(path, other, rank)
        candidates += [source.path for source in self._sources if source.rank == rank]
        return str(candidates[0])


def _tensor_of(value: Any, raw_format: str | None) -> _native.Array:
    if isinstance(value, UnsupportedTensor):
        raise unsupported_dtype(value.dtype)
    if raw_format:
        return to_native(view_raw_bits(value, raw_format))
    if _is_tensor(value) and dtype_name(value) in ("int8", "uint8", "void8"):
        raise InputError(
            f"the tensor's dtype is {dtype_name(value)}; if the values are the raw bits of FP8, "
            "say so with --float8-e4m3fn or --float8-e5m2, and otherwise convert it to int32"
        )
    if _is_tensor(value) and dtype_name(value) in ("int16", "uint16"):
        raise InputError(
            f"the tensor's dtype is {dtype_name(value)}; if the values are the raw bits of "
            "bfloat16, say so with --bfloat16"
        )
    return to_native(value)
