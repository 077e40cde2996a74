"""The tensors that one rank saved, and their file: `rank_3.capture.safetensors`."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import safetensors
from numpy.typing import NDArray

from ..._native import InputError
from ..._saving import METADATA_KEY, read_arrays, write_arrays

_VERSION = 1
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


def _read_rank(path: Path) -> SavedRank:
    try:
        with safetensors.safe_open(path, framework="np") as file:
            metadata = json.loads(file.metadata()[METADATA_KEY])
        if metadata["version"] > _VERSION:
            raise InputError(f"{path} has format version {metadata['version']}; upgrade twinrank")
        fields, arrays = metadata["capture"], read_arrays(path)
        saved = SavedRank(**fields | {"tensors": {}})
        saved.modules = {module[0]: Module(*module) for module in fields["modules"]}
        for number, (key, sharding) in enumerate(fields["tensors"]):
            values, exact = arrays[str(number)], arrays.get(f"{number} exact")
            call = Call(values, exact, sharding and Sharding(**sharding))
            saved.tensors.setdefault(Key(*key), []).append(call)
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} is damaged, or is not from twinrank.torch.capture ({error}); copy it again"
        ) from None
    return saved


def read_ranks(folder: Path) -> Sequence[SavedRank]:
    if not _path(folder, 0).is_file():
        raise InputError(
            f"{folder} has no {_path(folder, 0).name}; name a world size, or the folder that "
            "twinrank.torch.capture wrote"
        )
    ranks = [_read_rank(_path(folder, 0))]
    world = ranks[0].world_size
    for rank in range(1, world):
        if not (path := _path(folder, rank)).is_file():
            raise InputError(f"{path} is missing; copy the files of all {world} ranks there")
        ranks.append(_read_rank(path))
        if (ranks[-1].rank, ranks[-1].world_size) != (rank, world):
            raise InputError(
                f"{path} is from rank {ranks[-1].rank} of {ranks[-1].world_size}, and not from "
                f"rank {rank} of {world}; keep one job's files in a folder"
            )
    return ranks
