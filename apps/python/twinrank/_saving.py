"""`save_rank`, with which each rank of a real job dumps its tensors for `twinrank-import`.

The files record the algorithm, the world size and the parameters, so importing needs no flags.
"""

import contextlib
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from . import _native
from ._dtypes import SAFETENSORS_DTYPES
from ._fixture import FilePath
from ._native import InputError, ResourceError
from ._parameters import split_keywords, to_values, whole_number
from ._tensors import Tensor, error_context, to_numpy, with_replicated, without_none

#: The key in a safetensors file's metadata that holds the algorithm, world size and parameters.
METADATA_KEY = "twinrank"

#: The variables for the rank and the world size under torchrun, Open MPI, MPICH and Slurm.
_LAUNCHER_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


def rank_and_world_size() -> tuple[int, int]:
    # If the job has not imported torch.distributed, it cannot have a process group.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    for names in _LAUNCHER_VARIABLES:
        rank, world = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and world.isdecimal():
            return int(rank), int(world)
    raise InputError(
        "neither torch.distributed nor a launcher gives the rank; pass rank= and world="
    )


def _to_arrays(tensors: Mapping[str, Tensor], role: str, known: list[str]) -> dict[str, Any]:
    """Converts a rank's inputs or outputs, as `role` says. `known` lists the valid names."""
    arrays = {}
    for name, tensor in without_none(tensors, role).items():
        if name not in known:
            raise InputError(f"unknown {role} {name!r}; {_native.suggest(name, known)}")
        with error_context(f"{role} {name!r}"):
            arrays[name] = to_numpy(tensor)
    return arrays


def write_arrays(path: Path, arrays: dict[str, Any], metadata: dict[str, Any]) -> None:
    """Writes a hidden file and renames it, so that a killed job leaves no half-written dump."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            # safetensors makes files that only their owner can read, whatever the umask is.
            partial.touch()
            mode = partial.stat().st_mode
            safetensors.numpy.save_file(arrays, partial, {METADATA_KEY: json.dumps(metadata)})
            # A mounted object store may refuse to change modes, and the dump must not be lost.
            with contextlib.suppress(OSError):
                partial.chmod(mode)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except (OSError, safetensors.SafetensorError) as error:
        raise ResourceError(f"cannot write {path} ({error}); choose another folder") from None


def read_arrays(path: Path) -> dict[str, Any]:
    # safetensors' own NumPy reader has no FP8.
    return {
        name: np.frombuffer(x["data"], SAFETENSORS_DTYPES[x["dtype"]]).reshape(x["shape"])
        for name, x in safetensors.deserialize(path.read_bytes())
    }


def _earlier_outputs(path: Path, metadata: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The outputs that earlier calls saved in `path`, and the metadata merged with theirs.

    A file that is missing, unreadable, or from another algorithm or world size counts as empty.
    """
    try:
        with safetensors.safe_open(path, framework="np") as file:
            saved = json.loads(file.metadata()[METADATA_KEY])
            if any(saved[key] != metadata[key] for key in ("algorithm", "world_size")):
                return {}, metadata
            parameters = saved["parameters"] | metadata["parameters"]
        return read_arrays(path), saved | {"parameters": parameters}
    except (OSError, KeyError, TypeError, safetensors.SafetensorError):
        return {}, metadata


def save_rank(
    folder: FilePath,
    algorithm: str,
    inputs: Mapping[str, Tensor] | None = None,
    outputs: Mapping[str, Tensor] | None = None,
    *,
    rank: int | None = None,
    world: int | None = None,
    **parameters: Any,
) -> None:
    """Saves this rank's tensors, from any device, without communicating with other ranks.

    Pass all inputs in one call, which also deletes this rank's files from any earlier run. Pass
    outputs in the same call, or in any number of later calls. Keywords are the algorithm's
    parameters, or more inputs. `rank` and `world` come from torch.distributed or the launcher, if
    not given.
    """
    entry = _native.find_algorithm(algorithm)
    if inputs is None and outputs is None:
        raise InputError("there is nothing to save; pass inputs, outputs or both")
    if rank is None and world is None:
        rank, world = rank_and_world_size()
    world = whole_number("world", world, 1)
    rank = whole_number("rank", rank, 0, world - 1)
    replicated, parameters = split_keywords(algorithm, parameters)
    if inputs is not None:
        inputs = with_replicated(inputs, "input", replicated)
    elif names := without_none(replicated, "input"):
        raise InputError(f"{min(names)!r} is an input; pass it in the call that saves the inputs")
    values = to_values(parameters)
    if unknown := values.keys() - set(entry.parameters):
        name = min(unknown)
        raise InputError(f"unknown parameter {name!r}; {_native.suggest(name, entry.parameters)}")
    metadata = {"algorithm": algorithm, "world_size": world, "parameters": values}
    # Convert every tensor before writing any file, so that a bad one leaves the folder unchanged.
    roles = (("input", inputs, entry.inputs), ("output", outputs, entry.outputs))
    arrays = {
        role: _to_arrays(given, role, known) for role, given, known in roles if given is not None
    }
    paths = {role: Path(folder) / f"rank_{rank}.{role}s.safetensors" for role, _, _ in roles}
    # Saving inputs also removes the outputs of an earlier run, so neither file may be read-only.
    changed_paths = [paths["output"]] if inputs is None else list(paths.values())
    for path in changed_paths:
        _native.check_output_files([("save_rank", "tensors", path)], [])
    if inputs is not None:
        write_arrays(paths["input"], arrays["input"], metadata)
        paths["output"].unlink(missing_ok=True)
    if outputs is not None:
        earlier, recorded = _earlier_outputs(paths["output"], metadata)
        write_arrays(paths["output"], earlier | arrays["output"], recorded)
