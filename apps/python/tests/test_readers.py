"""Tests the limits of the readers of tensor files, and what apps/fuzz/python_readers.py found."""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy

import twinrank
from twinrank._importing import formats
from twinrank.torch._comparing import saved

X = np.arange(8, dtype=np.float32).reshape(4, 2)
FIRST = Path("rank_0.capture.safetensors")
SHARDING = saved.Sharding([8, 2], [[4, 5, 6, 7], None], [0, 1], "Shard(dim=0)", [])


@pytest.fixture(autouse=True)
def _job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for rank in range(2):
        tensors = {saved.Key(1, "output", "model"): [saved.Call(X, None, SHARDING)]}
        modules = {"model": saved.Module("model", "Net")}
        saved.write_rank(Path(), saved.SavedRank(rank, 2, tensors, modules))


def set_memory(monkeypatch, size_bytes):
    monkeypatch.setattr("twinrank._reading.usable_memory_bytes", lambda: size_bytes)


def first_metadata():
    with safetensors.safe_open(FIRST, framework="np") as file:
        return json.loads(file.metadata()["twinrank"])


def refusal_of_capture(error=twinrank.InputError):
    with pytest.raises(error) as caught:
        saved.read_ranks(Path())
    return str(caught.value)


def test_a_capture_is_read_as_it_was_written():
    ranks = saved.read_ranks(Path())
    assert [(each.rank, each.world_size) for each in ranks] == [(0, 2), (1, 2)]
    (call,) = ranks[1].tensors[saved.Key(1, "output", "model")]
    assert (call.values.tolist(), call.sharding) == (X.tolist(), SHARDING)


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        (["world_size"], "2", "world_size is '2'"),
        (["world_size"], 0, "rank is 0 of 0"),
        (["world_size"], 10**9, "at most 8192"),
        (["rank"], 1, "from rank 1 of 2, and not from rank 0"),
        (["left_out"], [None], "left_out is [None]"),
        (["modules", 0, 1], "\ud800", "class_name is"),
        (["tensors", 0, 0, 0], 0, "step is 0"),
        (["tensors", 0, 0, 1], "loss", "kind is 'loss'"),
        (["tensors", 0, 1, "indices", 0, 0], None, "indices is [[None, 5"),
        (["tensors", 0, 1, "indices", 0, 0], 8, "do not fit into [8, 2]"),
        (["tensors", 0, 1, "indices", 0], None, "do not fit into [8, 2]"),
        (["tensors", 0, 1, "shape"], [8], "do not fit into [8]"),
        (["tensors", 0, 1, "shape", 0], 1 << 70, "do not fit"),
    ],
)
def test_a_capture_with_a_wrong_field_is_refused(place, value, words):
    metadata = first_metadata()
    parent = metadata["capture"]
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    safetensors.numpy.save_file({"0": X}, FIRST, {"twinrank": json.dumps(metadata)})
    assert refusal_of_capture().startswith(str(FIRST))
    assert words in refusal_of_capture()


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"1": X}, "'0' is missing"),
        ({"0": X.view("u4")}, "tensor 0 is uint32[4, 2]"),
        ({"0": X, "0 exact": np.zeros(3)}, "exact values are [3]"),
    ],
)
def test_a_capture_with_wrong_arrays_is_refused(arrays, words):
    safetensors.numpy.save_file(arrays, FIRST, {"twinrank": json.dumps(first_metadata())})
    assert words in refusal_of_capture()


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        (None, "not from twinrank.torch.capture"),
        ({"twinrank": "[" * 100_000}, "not from twinrank.torch.capture"),
        ({"twinrank": '{"version": 2}'}, "version 2, and the newest known is 1"),
    ],
)
def test_another_kind_of_file_is_no_capture(metadata, words):
    safetensors.numpy.save_file({"0": X}, FIRST, metadata)
    assert words in refusal_of_capture()


def test_the_captures_of_all_ranks_must_fit_in_memory(monkeypatch):
    set_memory(monkeypatch, FIRST.stat().st_size + 1)
    assert "max_bytes" in refusal_of_capture(twinrank.ResourceError)


def test_a_pipe_or_a_broken_link_is_not_read(importer):
    FIRST.unlink()
    os.mkfifo(FIRST)
    assert "give a regular file" in refusal_of_capture()
    shutil.move(FIRST, "dump/rank0.npy")
    importer.refuses("all-gather dump", "rank0.npy", "give a regular file")
    FIRST.symlink_to("nowhere")
    assert "check the path" in refusal_of_capture()


def save_h5(arrays):
    with h5py.File("dump/rank0.h5", "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")


SAVERS = {
    "npz": lambda arrays: np.savez_compressed("dump/rank0", **arrays),
    "safetensors": lambda arrays: safetensors.numpy.save_file(arrays, "dump/rank0.safetensors"),
    "h5": save_h5,
}


@pytest.mark.parametrize("saver", SAVERS)
def test_an_imported_file_must_fit_in_memory_unpacked(importer, monkeypatch, saver):
    SAVERS[saver](dict.fromkeys("xy", np.zeros(200_000, "f4")))
    set_memory(monkeypatch, 1_000_000)
    importer.refuses("all-gather dump", f"rank0.{saver}", "may use 1,000,000", status=3)


@pytest.mark.parametrize("saver", SAVERS)
def test_an_imported_file_has_a_limit_on_values(importer, monkeypatch, saver):
    SAVERS[saver](dict.fromkeys("xyz", X))
    monkeypatch.setattr(formats, "_MAX_VALUES", 2)
    importer.refuses("all-gather dump", f"rank0.{saver}", "more than 2 values")


def test_empty_containers_that_share_each_other_count_as_values(importer):
    torch = pytest.importorskip("torch")
    nested = {}
    for _ in range(15):
        nested = [nested] * 10
    torch.save(nested, "dump/rank0.pt")
    importer.refuses("all-gather dump", "rank0.pt", "more than 100000 values")


def test_a_name_or_a_parameter_that_is_not_utf8_is_refused(importer):
    np.save(os.fsdecode(b"dump/q\xb2_rank0"), X)
    importer.refuses("all-gather dump", "rank0.npy", "not UTF-8")
    recorded = {"algorithm": "all-gather", "world_size": 1, "parameters": {"dp": "\ud800"}}
    safetensors.numpy.save_file({"x": X}, "rank0.safetensors", {"twinrank": json.dumps(recorded)})
    importer.refuses("all-gather rank0.safetensors", "rank0.safetensors", "not UTF-8")
