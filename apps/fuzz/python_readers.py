"""Fuzzes one of the Python package's readers with atheris. Without arguments, it lists them.

usage: python_readers.py READER CORPUS_FOLDER [LIBFUZZER_FLAG...]
       python_readers.py READER INPUT_FILE

A reader may refuse its input with twinrank.Error. Any other exception is a failure.
"""

import contextlib
import copy
import functools
import importlib.util
import io
import json
import os
import random
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, get_args

import atheris
import h5py
import numpy as np

with atheris.instrument_imports(include=["twinrank"], enable_loader_override=False):
    import twinrank
    from twinrank._importing.command import main as import_command
    from twinrank.torch._comparing import saved
    from twinrank.torch._comparing.placements import Placements
    from twinrank.torch._comparing.verdict import Comparison

X = np.arange(8, dtype=np.float32).reshape(4, 2)
#: What a mutation puts in place of a JSON value.
AWKWARD = json.loads(
    '[null, true, -1, 0, 1, 2, 5, 1e999, 0.5, 4611686018427387904, 99999999999999999999, "", '
    '"\\ud800", "I32", "U32", "initial", "output", "gradient", [], [0], [8], [2, 4], '
    "[[]], [null], {}]"
)
H5_SEED = b"""[
[["x", [[1, 2]], ">u2", null, "bfloat16"], ["outputs/y", [[1, 2]], "u1", "gzip", "float8_e5m2"],
 ["dp", 1, "i8", null, ""], ["note", "text", "S4", null, 0]],
[["world_size", 1], ["rank", 0]]]"""


class Reader(NamedTuple):
    seed: Callable[[], bytes]
    #: Runs in an empty folder.
    read: Callable[[bytes], object]


def written(write: Callable[[Any], object]) -> bytes:
    write(stream := io.BytesIO())
    return stream.getvalue()


def header_of(path: str) -> bytes:
    """A safetensors file's header, with twinrank's metadata as JSON that mutations can reach."""
    data = Path(path).read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    header["__metadata__"]["twinrank"] = json.loads(header["__metadata__"]["twinrank"])
    return json.dumps(header).encode()


def with_header(text: bytes) -> bytes:
    """Undoes `header_of`, with X as every tensor. Any other text is the whole file."""
    try:
        header = json.loads(text)
        header["__metadata__"]["twinrank"] = json.dumps(header["__metadata__"]["twinrank"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return text
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + X.tobytes() * (len(header) - 1)


def small_run() -> list[saved.SavedRank]:
    """Of two ranks, with a sharded parameter and two micro-batches."""
    modules = {"model": saved.Module("model", "Net", "a"), "a": saved.Module("a", "Linear")}
    ranks = [saved.SavedRank(rank, 2, {}, modules, left_out=["head"]) for rank in range(2)]
    for own in ranks:
        rows = [4 * own.rank + row for row in range(4)]
        shard = saved.Call(X, None, saved.Sharding([8, 2], [rows, None], [0, 1], "Shard(0)", []))
        for kind in get_args(saved.Kind):
            if kind in ("initial", "gradient", "parameter"):
                own.tensors[saved.Key(1, kind, "a.weight")] = [shard]
            else:
                own.tensors[saved.Key(1, kind, "model")] = [saved.Call(X)] * 2
    return ranks


def capture_seed() -> bytes:
    saved.write_rank(Path(), small_run()[0])
    return header_of("rank_0.capture.safetensors")


def read_capture(text: bytes) -> None:
    """The comparison trusts what the reader accepts, so it runs too."""
    Path("rank_0.capture.safetensors").write_bytes(with_header(text))
    saved.write_rank(Path(), small_run()[1])
    comparison = Comparison(saved.read_ranks(Path()), small_run(), None, Placements({}))
    str(comparison.validation("job", "fuzzing"))


def read_placement(text: bytes) -> None:
    pattern, _, placement = os.fsdecode(text).partition("=")
    Comparison(small_run(), small_run(), None, Placements({pattern: placement}))


def run_import(*flags: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        import_command(["all-reduce", ".", "-o", "fixture.h5", *flags])


def import_file(suffix: str, data: bytes) -> None:
    Path(f"rank_0{suffix}").write_bytes(data)
    run_import()


def import_names(text: bytes) -> None:
    """The first line has values of --set and --map, and each other line names a file."""
    flags, *names = os.fsdecode(text.replace(b"\0", b"").replace(b"/", b"")).split("\n")
    for name in names[:8]:
        np.save(f"{name[:60]}.npy", X)
    pairs = zip(("--set", "--map"), flags.split(), strict=False)
    run_import(*(f"{flag}={value}" for flag, value in pairs))


def safetensors_seed() -> bytes:
    twinrank.save_rank(".", "all-reduce", {"x": X}, rank=0, world=1, dp=1)
    return header_of("rank_0.inputs.safetensors")


def import_h5(text: bytes) -> None:
    """The text describes the file, since HDF5 itself can hang on mutated bytes."""
    try:
        datasets, attributes = json.loads(text)
        with h5py.File("rank_0.h5", "w") as file:
            for name, values, dtype, compression, label in datasets:
                data = np.array(values, dtype)
                file.create_dataset(name, data=data, compression=compression).attrs["dtype"] = label
            file.attrs.update(attributes)
    except Exception:
        return
    run_import()


@functools.cache
def pt_members() -> dict[str, bytes]:
    import torch

    values = {"x": torch.tensor(X), "config": {"world_size": 1, "dp": 1, "a": [1, ()]}}
    with zipfile.ZipFile(io.BytesIO(written(functools.partial(torch.save, values)))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def import_pickle(pickled: bytes) -> None:
    """The archive is made here, since no mutation of a .pt file gets past its checksums."""
    with zipfile.ZipFile("rank_0.pt", "w") as archive:
        for name, data in (pt_members() | {"archive/data.pkl": pickled}).items():
            archive.writestr(name, data)
    run_import()


READERS = {
    "capture": Reader(capture_seed, read_capture),
    "placement": Reader(lambda: b"[ab].*t=Shard(dim=-1)", read_placement),
    "names": Reader(lambda: b"dp=1 q=x\nq_rank0_of_2\nq_rank1_of_2", import_names),
    "npy": Reader(lambda: written(lambda f: np.save(f, X)), functools.partial(import_file, ".npy")),
    "npz": Reader(
        lambda: written(lambda f: np.savez_compressed(f, x=X, world_size=1)),
        functools.partial(import_file, ".npz"),
    ),
    "safetensors": Reader(safetensors_seed, lambda x: import_file(".safetensors", with_header(x))),
    "h5": Reader(lambda: H5_SEED, import_h5),
}
if importlib.util.find_spec("torch"):
    READERS["pt"] = Reader(lambda: pt_members()["archive/data.pkl"], import_pickle)


def places_in(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each container in a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
    """Mutated bytes are seldom valid JSON, so most mutations of JSON replace one value."""
    draw = random.Random(seed)
    with contextlib.suppress(ValueError, RecursionError):
        if draw.random() < 0.8 and (places := list(places_in(value := json.loads(data)))):
            (parent, key), (other, other_key) = draw.choices(places, k=2)
            parent[key] = copy.deepcopy(draw.choice([other[other_key], draw.choice(AWKWARD)]))
            return json.dumps(value).encode()[:most_bytes]
    return bytes(atheris.Mutate(data, most_bytes))


@contextlib.contextmanager
def in_empty_folder() -> Iterator[None]:
    earlier = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(earlier)


def fuzz(reader: Reader, corpus: Path, flags: list[str]) -> None:
    def read(data: bytes) -> None:
        with in_empty_folder(), contextlib.suppress(twinrank.Error):
            reader.read(data)

    if corpus.is_dir():
        with in_empty_folder():
            seed = reader.seed()
        (corpus / "seed").write_bytes(seed)
    atheris.Setup([sys.argv[0], str(corpus), *flags], read, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 3:
        print(*READERS, sep="\n")
    else:
        fuzz(READERS[sys.argv[1]], Path(sys.argv[2]).absolute(), sys.argv[3:])
