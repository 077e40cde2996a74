"""The Python API on NumPy arrays, checked against the `twinrank` command."""

import json
import subprocess
import sys
import xml.etree.ElementTree
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest

import twinrank

FIXTURES = Path(__file__).parents[3] / "data/fixtures"


def command(*words):
    """Runs the `twinrank` command, and returns its JSON output."""
    done = subprocess.run(["twinrank", *map(str, words), "--json"], capture_output=True, check=True)
    return json.loads(done.stdout)


def test_runs_on_arrays_of_any_layout():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    inputs = [{"x": x}, {"x": np.asfortranarray(x).astype(">f4"), "grad_y": None}]
    y = twinrank.run("all-reduce", inputs)[1]["y"]
    assert y.tolist() == [[0, 2, 4], [6, 8, 10]]
    assert y.flags.writeable
    assert twinrank.run("all-reduce", inputs, dp=np.int64(2))[1]["y"].tolist() == x.tolist()


def test_does_not_import_torch():
    code = "import sys, twinrank; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-B", "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("algorithm", twinrank.algorithms())
def test_gives_the_same_bits_as_the_command(algorithm, tmp_path):
    fixture = twinrank.generate(algorithm, world=4, seed=3)
    fixture.outputs = twinrank.run(algorithm, fixture.inputs, **fixture.parameters)
    twinrank.write_fixture(tmp_path / "python.h5", fixture)
    command("generate", algorithm, "--world", 4, "--seed", 3, "-o", tmp_path / "cli.h5")
    command("run", tmp_path / "cli.h5", "-o", tmp_path / "cli.h5")
    assert command("compare", tmp_path / "python.h5", tmp_path / "cli.h5")["identical"]


def test_h5pys_latest_format_is_read_or_is_refused_by_name(tmp_path):
    """Which of the two happens depends on the versions of h5py's HDF5 and twinrank's."""
    x = np.zeros(1000, np.float32)
    with h5py.File(tmp_path / "latest.h5", "w", libver="latest") as file:
        file.attrs.update(format="twinrank-fixture", version=1, algorithm="mine", world_size=1)
        file.create_dataset("ranks/0/inputs/x", data=x, compression="gzip")
    try:
        outcome = twinrank.read_fixture(tmp_path / "latest.h5").inputs[0]["x"].tolist()
    except twinrank.InputError as error:
        outcome = str(error).rpartition("; ")[2]
    assert outcome in (x.tolist(), 'write it again without h5py\'s libver="latest"')


def test_a_missing_compression_filter_is_named(tmp_path):
    with h5py.File(tmp_path / "lzf.h5", "w") as file:
        file.attrs.update(format="twinrank-fixture", version=1, algorithm="mine", world_size=1)
        file.create_dataset("ranks/0/inputs/x", data=np.zeros(1000), compression="lzf")
    # In this process, h5py may have registered the filter with an HDF5 that twinrank shares.
    done = subprocess.run(["twinrank", "run", tmp_path / "lzf.h5"], capture_output=True, text=True)
    assert "'lzf'" in done.stderr
    assert "with gzip or no compression" in done.stderr


def test_a_fixture_survives_a_round_trip(tmp_path):
    command("run", FIXTURES / "pytorch/moe-bf16.h5", "--digests", "-o", tmp_path / "a.h5")
    fixture = twinrank.read_fixture(tmp_path / "a.h5")
    assert fixture.inputs[0]["hidden_states"].dtype == ml_dtypes.bfloat16
    twinrank.write_fixture(tmp_path / "b.h5", fixture)
    assert command("compare", tmp_path / "a.h5", tmp_path / "b.h5")["operations_compared"] > 0
    with h5py.File(tmp_path / "b.h5") as file:
        assert file.attrs["arithmetic"] == "portable"
        assert np.array_equal(file["ranks/1/exact/out"], fixture.exact[1]["out"])


def test_validates_and_reports(tmp_path):
    path = FIXTURES / "pytorch/ring-backward-causal-dp.h5"
    assert twinrank.validate_fixture(path).verdict == "within rounding"
    assert not twinrank.validate_fixture(path, bitwise=True)

    fixture = twinrank.read_fixture(path)
    fixture.outputs[4]["dq"] *= 3
    result = twinrank.validate(
        fixture.algorithm, fixture.inputs, fixture.outputs, rounding=["hops"], **fixture.parameters
    )
    assert not result
    assert result.outputs["dq"]["wrong_ranks"] == [4]
    assert "scaled: by 3, the size of the algorithm's group" in str(result)
    result.write_junit(tmp_path / "junit.xml")
    result.write_html(tmp_path / "report.html")
    cases = xml.etree.ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in cases] == ["dq"]
    assert "1 of 3 outputs is wrong" in (tmp_path / "report.html").read_text()


def test_estimates_from_sizes_and_from_values():
    sizes = {"seq": 256, "dtype": ml_dtypes.bfloat16, "causal": True}
    name = "ring-attention-forward"
    sized = twinrank.estimate(name, world=16, cluster="dgx-h100", **sizes)
    flags = "--world 16 --cluster dgx-h100 --set seq=256 dtype=bfloat16 causal=1"
    assert sized.time_us == command("estimate", name, *flags.split())["time_us"]
    inputs = twinrank.generate(name, world=16, **sizes).inputs
    assert twinrank.estimate(name, inputs, cluster="dgx-h100", causal=True).time_us == sized.time_us


ONES = np.ones(2, np.float32)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (("all-reduse", [{"x": ONES}]), {}, "did you mean 'all-reduce'"),
        (("all-reduce", {"x": ONES}), {}, "give a list of dicts"),
        (("all-reduce", [ONES]), {}, "rank 0: the inputs are a ndarray"),
        (("all-reduce", [{"x": ONES}, {"x": ONES > 0}]), {}, "rank 1: input 'x': .* is bool"),
        (
            ("all-reduce", [{"x": ONES.astype(ml_dtypes.float8_e5m2fnuz)}]),
            {},
            "dtype is float8_e5m2fnuz",
        ),
        (("all-reduce", [{"x": ONES}, {"x": ONES[:1]}]), {}, r"rank 1: input 'x' is float32\[1\]"),
        (("all-reduce", [{"x": ONES}]), {"dp": {1}}, "parameter 'dp' is {1}"),
        (("all-reduce", [{"x": ONES}]), {"threads": 1.5}, "threads is 1.5"),
        (("all-reduce", [{"x": ONES}]), {"backend": "gpu"}, "sim or cuda"),
    ],
)
def test_refuses_bad_input(arguments, keywords, message):
    with pytest.raises(twinrank.InputError, match=message):
        twinrank.run(*arguments, **keywords)


def test_runs_and_validates_in_a_tensor_core_arithmetic():
    name = "ring-attention-forward"
    inputs = twinrank.generate(name, world=2, dtype="float16").inputs
    outputs = twinrank.run(name, inputs, arithmetic="hopper")
    assert twinrank.validate(name, inputs, outputs).verdict == "within rounding"
    assert twinrank.validate(name, inputs, outputs, arithmetic="hopper").verdict == "identical"
    with pytest.raises(twinrank.InputError, match="unknown arithmetic 'volta'"):
        twinrank.run(name, inputs, arithmetic="volta")
