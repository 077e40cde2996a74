"""The tensors that one rank saved, and their file: `rank_3.capture.safetensors`."""

import contextlib
import dataclasses
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import safetensors
from numpy.typing import NDArray

from ..._dtypes import SUPPORTED
from ..._native import InputError, ResourceError
from ..._reading import is_utf8, readable_bytes, require_memory
from ..._saving import METADATA_KEY, read_arrays, write_arrays
from ..._tensors import error_context
from .._job import MOST_RANKS

_VERSION = 1
#: Of a DTensor as a whole. It is the limit on any tensor.
_MOST_ELEMENTS = 1 << 52
_CAPTURE_LESS = "compare fewer steps, or capture less with include= or max_bytes="
_SIGNS_OF_DAMAGE = (
    OSError,
    LookupError,
    TypeError,
    ValueError,
    RecursionError,
    safetensors.SafetensorError,
)
_Record = TypeVar("_Record")

Kind = Literal["initial", "input", "output", "output gradient", "gradient", "parameter"]
#: The `part` of a gradient that was saved before torch's clipping, which can hide a wrong scale.
UNCLIPPED = " before clipping"


class Key(NamedTuple):
    #: Optimizer steps count from 1.
    step: int
    kind: Kind
    #: A module's or a parameter's.
    name: str
    #: Which of a module's several inputs or outputs, as in "[1]" or ".logits".
    part: str = ""

    def before_step(self) -> "Key":
        """For a parameter after a step, its value before that step."""
        return self._replace(step=self.step - 1) if self.step > 1 else self._replace(kind="initial")


@dataclass
class Sharding:
    """Where a DTensor's placements put its local tensor."""

    shape: list[int]
    #: For each axis, the local tensor's indices in the whole, or None for all of them.
    indices: list[list[int] | None]
    mesh_ranks: list[int]
    placements: str
    #: The rank's coordinates on the axes of the mesh along which the tensor is a partial sum.
    summand: list[int]


@dataclass
class Call:
    """A tensor of one call of a module, such as one micro-batch's."""

    values: NDArray[Any]
    #: Only a reference has it: the same tensor, computed in float64.
    exact: NDArray[Any] | None = None
    sharding: Sharding | None = None


@dataclass
class Module:
    name: str
    class_name: str
    #: The module that finished last inside it, and the first that took its output.
    last_child: str | None = None
    consumer: str | None = None


@dataclass
class SavedRank:
    rank: int
    world_size: int
    #: In the order of computing.
    tensors: dict[Key, list[Call]] = field(default_factory=dict)
    #: In the order of their first calls.
    modules: dict[str, Module] = field(default_factory=dict)
    #: The names of the modules that drew random numbers, the operators that have no float64, and
    #: the tensors that the cap on size left out.
    random_modules: list[str] = field(default_factory=list)
    unshadowed: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    near_ties: int = 0
    #: The optimizers' tensors that are no module's parameters, such as float32 master copies.
    nameless_parameters: int = 0

    @property
    def steps(self) -> int:
        return max((key.step for key in self.tensors), default=0)


def _path(folder: Path, rank: int | str) -> Path:
    return folder / f"rank_{rank}.capture.safetensors"


def write_rank(folder: Path, saved: SavedRank) -> None:
    arrays = {}
    listed: list[Any] = []
    for key, calls in saved.tensors.items():
        for call in calls:
            arrays[str(len(listed))] = call.values
            if call.exact is not None:
                arrays[f"{len(listed)} exact"] = call.exact
            listed.append([key, call.sharding and vars(call.sharding)])
    modules = [dataclasses.astuple(module) for module in saved.modules.values()]
    fields = vars(saved) | {"tensors": listed, "modules": modules}
    write_arrays(_path(folder, saved.rank), arrays, {"version": _VERSION, "capture": fields})


def _has_type(value: Any, hint: Any) -> bool:
    """Whether a value from JSON is what a field above is annotated as."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is None:
        return type(value) is hint and (hint is not str or is_utf8(value))
    if origin is Literal:
        return value in arguments
    if origin is not list:
        return any(_has_type(value, each) for each in arguments)
    # A tensor's indices may run to millions.
    if arguments == (int,):
        return isinstance(value, list) and set(map(type, value)) <= {int}
    return isinstance(value, list) and all(_has_type(item, arguments[0]) for item in value)


def _typed(record: _Record) -> _Record:
    """Checks the fields that came from JSON. A dict is filled later, from checked records."""
    for name, hint in type(record).__annotations__.items():
        origin: Any = get_origin(hint)
        if origin is not dict and not _has_type(value := getattr(record, name), hint):
            raise ValueError(f"{name} is {value!r:.60}")
    return record


def _fits(sharding: Sharding, shape: tuple[int, ...]) -> bool:
    """Whether the indices put a local tensor of this shape inside the whole."""
    if not len(shape) == len(sharding.shape) == len(sharding.indices):
        return False
    return math.prod(max(size, 1) for size in sharding.shape) <= _MOST_ELEMENTS and all(
        own == size
        if indices is None
        else len(indices) == own <= size and all(0 <= index < size for index in indices)
        for own, size, indices in zip(shape, sharding.shape, sharding.indices, strict=True)
    )


def _call_of(number: int, arrays: Mapping[str, NDArray[Any]], sharding: Any) -> Call:
    call = Call(arrays[str(number)], arrays.get(f"{number} exact"))
    held = f"tensor {number} is {call.values.dtype}{list(call.values.shape)}"
    if call.values.dtype.name not in SUPPORTED:
        raise ValueError(held)
    if call.exact is not None and call.exact.shape != call.values.shape:
        raise ValueError(f"{held}, but its exact values are {list(call.exact.shape)}")
    if sharding is not None:
        call.sharding = _typed(Sharding(**sharding))
        if not _fits(call.sharding, call.values.shape):
            raise ValueError(f"{held}, which its indices do not fit into {sharding['shape']!r:.60}")
    return call


def _saved_rank(fields: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> SavedRank:
    """The comparison trusts the result, so whatever it relies on is checked here."""
    saved = _typed(SavedRank(**fields))
    saved.tensors = {}
    if not 0 <= saved.rank < saved.world_size:
        raise ValueError(f"the rank is {saved.rank} of {saved.world_size}")
    saved.modules = {module[0]: _typed(Module(*module)) for module in fields["modules"]}
    for number, (parts, sharding) in enumerate(fields["tensors"]):
        if (key := _typed(Key(*parts))).step < 1:
            raise ValueError(f"step is {key.step}")
        saved.tensors.setdefault(key, []).append(_call_of(number, arrays, sharding))
    return saved


@contextlib.contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise ResourceError(f"{path} does not fit in memory; {_CAPTURE_LESS}") from None
    except _SIGNS_OF_DAMAGE as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} is damaged, or is not from twinrank.torch.capture ({reason:.160}); copy it "
            "again"
        ) from None


def _read_rank(path: Path) -> SavedRank:
    with _refusing_damage(path):
        # Opening the file checks its header against its size, and reads no values.
        with safetensors.safe_open(path, framework="np") as file:
            metadata = json.loads((file.metadata() or {})[METADATA_KEY])
        if metadata["version"] > _VERSION:
            raise InputError(
                f"{path} has format version {metadata['version']}, and the newest known is "
                f"{_VERSION}; upgrade twinrank"
            )
        return _saved_rank(metadata["capture"], read_arrays(path))


def _require_memory_for(folder: Path, ranks: int) -> None:
    """Finds a missing file too, before the others are read."""
    size_bytes = 0
    for path in (_path(folder, rank) for rank in range(ranks)):
        if not os.path.lexists(path):
            raise InputError(f"{path} is missing; copy the files of all {ranks} ranks there")
        with error_context(path):
            size_bytes += readable_bytes(path)
    require_memory(folder, size_bytes, _CAPTURE_LESS)


def read_ranks(folder: Path) -> Sequence[SavedRank]:
    if not os.path.lexists(first := _path(folder, 0)):
        raise InputError(
            f"{folder} has no {first.name}; name a world size, or the folder that "
            "twinrank.torch.capture wrote"
        )
    _require_memory_for(folder, 1)
    ranks = [_read_rank(first)]
    if (world := ranks[0].world_size) > MOST_RANKS:
        raise InputError(
            f"{first} is from {world} ranks, and at most {MOST_RANKS} can be simulated; capture a "
            "smaller job"
        )
    _require_memory_for(folder, world)
    ranks += [_read_rank(_path(folder, rank)) for rank in range(1, world)]
    for rank, saved in enumerate(ranks):
        if (saved.rank, saved.world_size) != (rank, world):
            raise InputError(
                f"{_path(folder, rank)} is from rank {saved.rank} of {saved.world_size}, and not "
                f"from rank {rank} of {world}; keep one job's files in a folder"
            )
    return ranks
