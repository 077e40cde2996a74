"""The scripts with which check-gpu judges and times torch, with the CPU in place of a GPU."""

import dataclasses
import os
import shutil
import subprocess
import sys

import h5py
import pytest
import torch

import flash_rate
import torch_cases
import torch_results

CPU = torch.device("cpu")


@pytest.fixture
def twinrank():
    torch.manual_seed(0)
    return torch_results.Twinrank(shutil.which("twinrank"), None)


def tally(capsys):
    return capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize("subject", torch_cases.SUBJECTS)
def test_torchs_results_pass(subject, twinrank, tmp_path, capsys):
    cases = list(torch_cases.SUBJECTS[subject](CPU))
    assert torch_results.check(cases, CPU, twinrank, tmp_path) == 0
    assert "on cpu, judged by rounding: " in tally(capsys)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("subject", torch_cases.SUBJECTS)
def test_a_wrong_result_fails_and_is_kept(subject, twinrank, tmp_path, capsys):
    case = next(torch_cases.SUBJECTS[subject](CPU))
    wrong = dataclasses.replace(
        case, compute=lambda t: {name: 1.05 * x for name, x in case.compute(t).items()}
    )
    assert torch_results.check([wrong], CPU, twinrank, tmp_path) == 1
    assert tally(capsys).endswith(": 1 wrong")
    with h5py.File(tmp_path / f"torch-{case.name}.h5") as kept:
        assert set(kept["ranks/0/inputs"]) == set(case.inputs)


def test_the_cpus_fp8_sums_are_not_taken_for_hoppers(twinrank, capsys):
    case = dataclasses.replace(list(torch_cases.fp8(CPU))[-1], bitwise=True)
    assert torch_results.check([case], CPU, twinrank, None) == 1
    assert tally(capsys).endswith("bit for bit: 1 within rounding but not the `hopper` bits")


def recorded_like(case, recorded):
    """The case with the inputs and the output of an H100's product of the same shapes and types."""
    x, weight = case.inputs["x"], case.inputs["weight"]
    wanted = [x.shape[1:], weight.shape, *map(torch_cases.type_name, (x.dtype, weight.dtype))]
    group = next(
        g
        for g in recorded.values()
        if wanted
        == [g["x"].shape, g["weight"].shape, *(g[n].attrs["dtype"] for n in ("x", "weight"))]
        and all(g.attrs[name] == value for name, value in case.parameters.items())
    )

    def read(name, dtype):
        return torch.frombuffer(bytearray(group[name][()].tobytes()), dtype=dtype)

    inputs = {name: read(name, like.dtype).view(like.shape) for name, like in case.inputs.items()}
    y = read("y_bits", getattr(torch, case.parameters["out_dtype"])).view(1, x.shape[1], -1)
    return dataclasses.replace(case, inputs=inputs, compute=lambda _: {"y": y}, bitwise=True)


def test_an_h100s_results_pass_bit_for_bit_at_every_shape(twinrank, capsys):
    path = os.environ.get("TWINRANK_FP8_GEMM_RESULTS", "")
    if not h5py.is_hdf5(path):
        pytest.skip("TWINRANK_FP8_GEMM_RESULTS names no file")
    with h5py.File(path) as recorded:
        cases = [recorded_like(case, recorded) for case in torch_cases.fp8(CPU)]
    assert torch_results.check(cases, CPU, twinrank, None) == 0
    assert tally(capsys).endswith(f"bit for bit: {len(cases)} identical")


def test_the_script_needs_only_torch(tmp_path):
    for name in ("h5py", "numpy", "ml_dtypes", "twinrank"):
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    command = [sys.executable, "-B", torch_results.__file__, "gemm", "--device", "cpu"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([*command, "--twinrank", shutil.which("twinrank")], env=environment, check=True)


def test_no_gpu_skips_the_step(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="77"):
        torch_results.open_device("cuda")


def test_flash_attentions_rate_counts_two_gemms_and_five(monkeypatch):
    def one_picosecond(work, _device):
        assert work() is not None
        return 1e-12

    monkeypatch.setattr(flash_rate, "_seconds_per_call", one_picosecond)
    gemm = 2 * 32 * 128 * 16 * 16
    assert flash_rate.flash_rates(16, CPU) == pytest.approx((2 * gemm, 5 * gemm))
