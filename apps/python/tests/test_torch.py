"""Tests the Python API on torch tensors, and twinrank-import on the files that PyTorch writes.

The test_torch_*.py files cover `twinrank.torch`, which runs PyTorch code on simulated ranks.
"""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch

import twinrank

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.int32, torch.int64]


def random_bits(dtype):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (20, 120), generator=generator, dtype=torch.uint8).view(dtype)


def same_bits(a, b):
    return a.dtype == b.dtype and torch.equal(*(x.contiguous().view(torch.uint8) for x in (a, b)))


def rewrite_pickle(path, old, new):
    """Replaces bytes in the pickle inside a .pt file, and keeps the zip's checksums valid."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            assert old in data or not name.endswith("data.pkl")
            archive.writestr(name, data.replace(old, new) if name.endswith("data.pkl") else data)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_runs_on_tensors_and_gives_tensors(dtype):
    x = random_bits(dtype).T[::2].requires_grad_(dtype.is_floating_point)
    assert same_bits(twinrank.run("all-gather", [{"x": x}] * 2)[0]["y"][1], x.detach())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_imports_what_torch_wrote(importer, dtype):
    x = random_bits(dtype)
    torch.save(x, "dump/rank_0.pt")
    torch.save({"x": x.T.contiguous().T, "grad_y": None, "step": 7}, "dump/rank_1.pt")
    torch.save({"inputs": {"x": torch.cat([x, x], 1)[:, x.shape[1] :]}}, "dump/rank_2.pt")
    torch.save(x, "dump/rank_3.pt", _use_new_zipfile_serialization=False)
    safetensors.torch.save_file({"x": x}, "dump/rank_4.safetensors")
    # A file saved from a GPU differs only in the device's name, which follows its 4-byte length.
    torch.save(x, "dump/rank_5.pt")
    rewrite_pickle("dump/rank_5.pt", b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:5")
    inputs = importer("all-gather dump", as_torch=True).inputs
    assert [same_bits(rank["x"], x) for rank in inputs] == [True] * 6


def test_maps_a_tuple_of_outputs(importer):
    x = torch.ones(3)
    torch.save({"x": x, "grad_y": x, "params": {"dp": 1}, "result": (x, x * 2)}, "dump/rank0.pt")
    fixture = importer("all-reduce dump --map result.0=y result.1=grad_x")
    assert fixture.outputs[0]["grad_x"].tolist() == [2, 2, 2]


def test_reads_pytorchs_name_for_a_parameter(importer):
    x = torch.ones(1, 2, 1, 4)
    torch.save({"q": x, "k": x, "v": x, "is_causal": True}, "dump/rank0.pt")
    assert importer("ring-attention-forward dump").parameters["causal"] == 1


class MakesAFolder:
    """Unpickling this object calls `os.mkdir`."""

    def __reduce__(self):
        return os.mkdir, ("made",)


def test_never_runs_a_files_code(importer):
    torch.save({"x": MakesAFolder()}, "dump/rank0.pt")
    importer.refuses("all-gather dump", "rank0.pt", "mkdir")
    assert not Path("made").exists()


def test_names_a_damaged_file(importer):
    path = Path("dump/rank0.pt")
    # In a pickle, K is a one-byte integer and \x85 makes a 1-tuple. The first change makes the
    # shape (99,), and the second also makes the storage claim 99 elements. The file holds 7.
    for old, new in ((b"K\x07\x85", b"K\x63\x85"), (b"K\x07", b"K\x63")):
        torch.save(torch.ones(7), path)
        rewrite_pickle(path, old, new)
        importer.refuses("all-gather dump", str(path))
    for kept in (0, 100, -1):
        torch.save(torch.ones(7), path)
        path.write_bytes(path.read_bytes()[:kept])
        importer.refuses("all-gather dump", str(path))
    torch.save(torch.ones(7), path)
    # These bytes are 1.0 in float32. One bit of each value changes, and the checksum does not.
    path.write_bytes(path.read_bytes().replace(b"\0\0\x80?" * 7, b"\0\1\x80?" * 7))
    importer.refuses("all-gather dump", str(path), "checksum")
    torch.save(torch.ones(7, dtype=torch.float16), path)
    importer.refuses("all-gather dump --bfloat16 x", str(path), "float16")
    torch.save(torch.ones(7, device="meta"), path)
    importer.refuses("all-gather dump", str(path), "no dense, local values")


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("name", "non_finite"),
    [("q", torch.nan), ("k", torch.nan), ("v", torch.inf), ("grad_out", torch.inf)],
)
def test_accepts_what_torch_makes_of_a_non_finite_input(name, non_finite, causal):
    torch.manual_seed(0)
    inputs = {x: torch.randn(1, 100, 2, 16).bfloat16() for x in ("q", "k", "v", "grad_out")}
    inputs[name][0, 70, 1, 3] = non_finite
    qkv = [inputs[x].transpose(1, 2).requires_grad_() for x in "qkv"]
    out = torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=causal)
    grads = torch.autograd.grad(out, qkv, inputs["grad_out"].transpose(1, 2))
    results = zip(("out", "grad_q", "grad_k", "grad_v"), (out, *grads), strict=True)
    outputs = {x: result.transpose(1, 2) for x, result in results}
    assert twinrank.validate("ulysses-attention", [inputs], [outputs], causal=causal)


JOB = """
import sys, torch, torch.distributed as dist, twinrank
dist.init_process_group("gloo", "file://" + sys.argv[1], rank=int(sys.argv[2]), world_size=3)
torch.manual_seed(dist.get_rank())
x = torch.randn(4, 100, dtype=torch.bfloat16)
twinrank.save_rank("dump", "all-reduce", inputs={"x": x})
dist.all_reduce(x)
twinrank.save_rank("dump", "all-reduce", outputs={"y": x})
dist.destroy_process_group()
"""


def test_validates_a_real_job(importer):
    words = [sys.executable, "-B", "-c", JOB, importer.folder / "rendezvous"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*words, str(rank)], env=environment) for rank in range(3)]
    assert [rank.wait() for rank in ranks] == [0, 0, 0]
    assert twinrank.validate_fixture(importer("all-reduce dump")).verdict == "within rounding"
