"""Tests twinrank-import, which makes a fixture from the tensors that each rank of a job saved.

Every file format is covered here but .pt, which is in test_torch.py. `importer` is in conftest.py.
"""

import sys
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import twinrank

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
X = np.arange(12, dtype=np.float32).reshape(3, 4)
PYTORCH_CASES = sorted((Path(__file__).parents[3] / "data/fixtures/pytorch").glob("*.h5"))


def random_bits(rank, dtype):
    """Random bit patterns, which include subnormal numbers and NaNs with payloads."""
    return np.frombuffer(np.random.default_rng(rank).bytes(2400), dtype).reshape(20, -1)


def save_h5(path, x, **options):
    with h5py.File(f"{path}.h5", "w") as file:
        is_bfloat16 = x.dtype == BFLOAT16
        dataset = file.create_dataset("x", data=x.view("u2") if is_bfloat16 else x, **options)
        if is_bfloat16:
            dataset.attrs["dtype"] = "bfloat16"


def big_endian(x):
    return x.view(f"u{x.itemsize}").byteswap().view(x.dtype.newbyteorder(">"))


def save_folder(path, x):
    Path(path).mkdir()
    np.save(f"{path}/x.npy", x)


WRITERS = {
    "npy": np.save,
    "npy in a folder": save_folder,
    "npy, Fortran order": lambda path, x: np.save(path, np.asfortranarray(x)),
    "npy, big-endian": lambda path, x: np.save(path, big_endian(x)),
    "npz": lambda path, x: np.savez(path, x=np.repeat(x, 2, 1)[:, ::2]),
    "npz, compressed": lambda path, x: np.savez_compressed(path, x=x),
    "safetensors": lambda path, x: safetensors.numpy.save_file({"x": x}, f"{path}.safetensors"),
    "h5": save_h5,
    "h5, big-endian": lambda path, x: save_h5(path, x if x.dtype == BFLOAT16 else big_endian(x)),
    "h5, gzip": lambda path, x: save_h5(path, x, chunks=(7, 4), compression="gzip", shuffle=True),
    "h5, lzf": lambda path, x: save_h5(path, x, compression="lzf", fletcher32=True),
}


@pytest.mark.parametrize("dtype", ["float32", "float16", BFLOAT16, "int32", "int64"], ids=str)
@pytest.mark.parametrize("writer", WRITERS)
def test_keeps_every_bit_and_sorts_ranks_numerically(importer, writer, dtype):
    # With 11 ranks, sorting by name would put rank10 before rank2.
    for rank in range(11):
        WRITERS[writer](f"dump/rank{rank}", random_bits(rank, dtype))
    inputs = importer("all-gather dump").inputs
    assert [(x["x"].dtype, len(x["x"]), x["x"].tobytes()) for x in inputs] == [
        (np.dtype(dtype), 20, random_bits(rank, dtype).tobytes()) for rank in range(11)
    ]


def test_reads_bfloat16_as_raw_bits_and_as_an_hdf5_float_type(importer):
    x = random_bits(0, BFLOAT16)
    np.save("dump/rank0.npy", x.view("u2"))
    importer.refuses("all-gather dump", "rank0.npy", "--bfloat16")
    assert importer("all-gather dump --bfloat16 *").inputs[0]["x"].tobytes() == x.tobytes()

    hdf5_type = h5py.h5t.IEEE_F32LE.copy()
    # The sign's position, the exponent's position and bits, and the mantissa's position and bits.
    hdf5_type.set_fields(15, 7, 8, 0, 7)
    hdf5_type.set_size(2)
    with h5py.File("rank0.h5", "w") as file:
        dataset = h5py.h5d.create(file.id, b"x", hdf5_type, h5py.h5s.create_simple(x.shape))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, x.view("u2"), hdf5_type)
    assert importer("all-gather rank0.h5").inputs[0]["x"].tobytes() == x.tobytes()


def save_hdf5_float8(path):
    """Saves floats with 3 exponent bits and 4 mantissa bits, which h5py would read as float16."""
    hdf5_type = h5py.h5t.IEEE_F32LE.copy()
    hdf5_type.set_fields(7, 4, 3, 0, 4)
    hdf5_type.set_size(1)
    hdf5_type.set_ebias(3)
    with h5py.File(f"{path}.h5", "w") as file:
        dataset = h5py.h5d.create(file.id, b"x", hdf5_type, h5py.h5s.create_simple((4,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.ones(4, "u1"), hdf5_type)


def save_labelled_float8(path):
    with h5py.File(f"{path}.h5", "w") as file:
        file.create_dataset("x", data=np.ones(4, "u1")).attrs["dtype"] = "float8_e3m4"


def save_safetensors_float8(path):
    header = b'{"x": {"dtype": "F8_E8M0", "shape": [4], "data_offsets": [0, 4]}}'
    Path(f"{path}.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(4))


@pytest.mark.parametrize(
    ("save", "name"),
    [
        (save_hdf5_float8, "float8_e3m4"),
        (save_labelled_float8, "float8_e3m4"),
        (save_safetensors_float8, "F8_E8M0"),
    ],
)
def test_refuses_an_unknown_number_format_by_name_unless_it_is_ignored(importer, save, name):
    save("dump/rank0")
    importer.refuses("all-gather dump", f"dtype is {name}")
    importer.refuses("all-gather dump --bfloat16 x", f"dtype is {name}")
    np.savez("dump/rank0", mine=X)
    fixture = importer("all-gather dump --map x=scales mine=x --ignore scales")
    assert fixture.inputs[0]["x"].tolist() == X.tolist()


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_reads_float8_however_it_was_saved(importer, dtype):
    x = np.arange(256, dtype="u1").view(getattr(ml_dtypes, dtype))
    flag = f"--{dtype.replace('_', '-')} x"

    def imported(arguments):
        array = importer(f"all-gather {arguments}").inputs[0]["x"]
        return array.dtype, array.tobytes()

    twinrank.save_rank("dump/saved", "all-gather", {"x": x}, {"y": x[None]}, rank=0, world=1)
    twinrank.save_rank("dump/saved", "all-gather", outputs={"y": x[None]}, rank=0, world=1)
    with h5py.File("dump/labelled_rank0.h5", "w") as file:
        file.create_dataset("x", data=x.view("u1")).attrs["dtype"] = dtype
    with h5py.File("dump/torch_rank0.h5", "w") as file:
        file.create_dataset("x", data=x.view("u1")).attrs["dtype"] = f"torch.{dtype}"
    np.savez("dump/bytes_rank0", x=x.view("u1"))
    np.savez("dump/numpy_rank0", x=x)
    for arguments in (
        "dump/saved",
        "dump/labelled_rank0.h5",
        "dump/torch_rank0.h5",
        f"dump/bytes_rank0.npz {flag}",
        f"dump/numpy_rank0.npz {flag}",
    ):
        assert imported(arguments) == (x.dtype, x.tobytes()), arguments
    importer.refuses("all-gather dump/bytes_rank0.npz", "--float8-e4m3fn or --float8-e5m2")
    both = "--float8-e4m3fn * --float8-e5m2 x"
    importer.refuses(f"all-gather dump/bytes_rank0.npz {both}", "both name the tensor")


@pytest.mark.parametrize("path", PYTORCH_CASES, ids=lambda path: path.stem)
def test_files_from_save_rank_need_no_flags(importer, path):
    case = twinrank.read_fixture(path)
    for rank in range(case.world_size):
        identity = {"rank": rank, "world": case.world_size}
        twinrank.save_rank("dump", case.algorithm, case.inputs[rank], **identity, **case.parameters)
        twinrank.save_rank("dump", case.algorithm, outputs=case.outputs[rank], **identity)
    imported = importer(f"{case.algorithm} dump")
    ours, theirs = twinrank.validate_fixture(imported), twinrank.validate_fixture(case)
    assert ours
    assert ours.details == theirs.details


def test_files_from_save_rank_must_match_the_world_and_algorithm(importer, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        twinrank.save_rank("dump", "all-reduce", {"x": X})
    importer.refuses("all-reduce dump", "dump/rank_2.inputs.safetensors: rank 2 of 3 is missing")
    importer.refuses("all-gather dump", "saved for 'all-reduce'")
    with pytest.raises(twinrank.InputError, match="unknown output 'z'"):
        twinrank.save_rank("dump", "all-reduce", outputs={"z": X})


@pytest.mark.parametrize(
    ("x_name", "y_name", "arguments"),
    [
        ("dump/x_rank{}", "dump/rank_{}.y", "dump"),
        ("dump/inputs/rank{}", "dump/outputs/rank{}", "dump"),
        ("dump/step100_gpu{}/input", "dump/step100_gpu{}/output", "dump"),
        ("inputs/rank{}", "outputs/rank{}", "inputs outputs"),
        ("d/rank{}/step5/x", "d/rank{}/step5/y", "d/rank0/step5 d/rank1/step5"),
        ("lora_rank16/gpu{}/x", "lora_rank16/gpu{}/y", "lora_rank16"),
        ("dump/rank{}/x", "mine/rank{}/x", "dump --outputs mine --map outputs.x=y"),
        ("dump/{}", "mine/{}", "dump --outputs mine"),
        ("dump/rank0{}/a", "dump/rank0{}/b", "dump/rank01 dump/rank00 --map a=x b=y"),
    ],
)
def test_finds_ranks_and_roles_in_paths(importer, x_name, y_name, arguments):
    for rank in range(2):
        for name, array in ((x_name, X * rank), (y_name, X)):
            Path(name.format(rank)).parent.mkdir(parents=True, exist_ok=True)
            np.save(name.format(rank) + ".npy", array)
    fixture = importer(f"all-reduce {arguments}")
    assert fixture.inputs[0]["x"].sum() == 0
    assert twinrank.validate_fixture(fixture).verdict == "identical"


def test_maps_ignores_and_shares(importer):
    for rank in range(2):
        np.savez(f"dump/rank{rank}", h=X[None], noise=X > 0, activation="silu", note="hello")
    np.savez("dump/model", weight=X.T, cu_seqlens=[0, 6])
    importer.refuses("causal-conv1d dump", "rank0.npz", "no tensor 'h'", "--map h=NAME")
    flags = "causal-conv1d dump --map h=x --ignore no*"
    importer.refuses(flags, "rank0.npz", "'weight' is missing")
    importer.refuses(f"{flags} --map g=bias", "'g', which is in no file")
    flags += " --shared dump/model.npz"
    assert importer(flags).parameters["activation"] == "silu"
    assert importer.report["ignored"] == ["noise", "note"]
    assert importer(f"{flags} --set activation=none").parameters["activation"] == "none"


def test_saved_outputs_accumulate_until_new_inputs_are_saved(importer):
    def save(**tensors):
        twinrank.save_rank("dump", "all-reduce", **tensors, rank=0, world=1)

    x = X.astype(BFLOAT16)
    save(inputs={"x": x, "grad_y": x}, outputs={"y": x})
    save(outputs={"grad_x": x})
    assert sorted(importer("all-reduce dump").outputs[0]) == ["grad_x", "y"]
    save(inputs={"x": X})
    assert importer("all-reduce dump").outputs == []


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"world_size": 2}, ["rank1.npz", "rank 1 of 2 is missing"]),
        ({"rank": 1}, ["rank0.npz", "'rank' says 1"]),
        ({"dp": "two"}, ["rank0.npz", "two"]),
        ({"y": X[None].astype("f2")}, ["rank0.npz", "store it in that type"]),
    ],
)
def test_names_the_file_with_a_value_that_does_not_fit(importer, values, words):
    np.savez("dump/rank0", x=X, **values)
    importer.refuses("all-gather dump", *words)


def test_names_a_missing_file_of_outputs(importer):
    np.save("dump/x_rank0.npy", X)
    Path("dump/x_rank1.npy").symlink_to("x_rank0.npy")
    np.save("dump/y_rank0.npy", X)
    importer.refuses("all-reduce dump", "dump/y_rank1.npy: rank 1")


def test_names_a_missing_rank(importer):
    for rank in (0, 1, 3):
        np.save(f"dump/rank_0{rank}.npy", X)
    importer.refuses("all-reduce dump", "dump/rank_02.npy: rank 2 of 4 is missing")
    importer.refuses("all-reduce dump --world 2", "dump/rank_03.npy", "2 ranks")


@pytest.mark.parametrize("bad_rank", [0, 2])
@pytest.mark.parametrize("name", ["x", "y"])
def test_names_the_file_whose_shape_disagrees(importer, name, bad_rank):
    for rank in range(3):
        tensors = {"x": X, "y": X}
        if rank == bad_rank:
            tensors[name] = X.T
        np.savez(f"dump/rank{rank}", **tensors)
    importer.refuses("all-reduce dump", f"dump/rank{bad_rank}.npz", "[4, 3]")


@pytest.mark.parametrize("kept_fraction", [0, 0.05, 0.5, 0.99])
@pytest.mark.parametrize("writer", ["npy", "npz", "safetensors", "h5", "h5, gzip"])
def test_names_a_truncated_file(importer, writer, kept_fraction):
    WRITERS[writer]("dump/rank0", random_bits(0, "float32"))
    path = next(Path("dump").iterdir())
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    importer.refuses("all-gather dump", str(path))


@pytest.mark.parametrize("rows", [b"10", b"99"])
@pytest.mark.parametrize(("writer", "header"), [("npy", b"(%s, 30"), ("safetensors", b"[%s,30")])
def test_names_a_file_whose_header_has_the_wrong_size(importer, writer, header, rows):
    WRITERS[writer]("dump/rank0", random_bits(0, "float32"))
    path = next(Path("dump").iterdir())
    # The array is [20, 30], and its header is changed to claim fewer or more rows.
    path.write_bytes(path.read_bytes().replace(header % b"20", header % rows))
    importer.refuses("all-gather dump", str(path))


def test_refuses_unwritten_data_external_links_and_pickles(importer):
    with h5py.File("dump/rank0.h5", "w") as file:
        file.create_dataset("x", (1 << 40,), "f4", chunks=(1024,))
    importer.refuses("all-gather dump", "rank0.h5", "header says")
    save_h5("other", X)
    with h5py.File("dump/rank0.h5", "w") as file:
        file["x"] = h5py.ExternalLink("../other.h5", "x")
    importer.refuses("all-gather dump", "rank0.h5", "another file")
    np.save("rank0.npy", np.array([{}]), allow_pickle=True)
    importer.refuses("all-gather rank0.npy", "rank0.npy", "pickled")


def test_says_when_it_needs_torch(importer, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    Path("dump/rank0.pt").touch()
    importer.refuses("all-gather dump", "rank0.pt needs PyTorch", status=3)
