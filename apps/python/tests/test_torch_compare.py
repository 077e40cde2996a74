"""Tests the comparison of a training run with a smaller world's, and with a real job's files."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
import torch.distributed as dist
from torch import nn

import twinrank
from study.models.strategies import STRATEGIES
from study.models.transformer import Setup
from study.models.trials import run_trial, setups
from twinrank.testing import assert_worlds_match
from twinrank.torch import capture, compare

EXAMPLE = Path(__file__).parents[2] / "examples/tensor_parallel_mlp.py"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def data_parallel(
    change=lambda model, step: None, seed=0, dropout=0.0, share=None, micro_batches=1
):
    """`change` gets the model after its gradients have been averaged."""

    def train(rank, world):
        torch.manual_seed(seed if world > 1 else 0)
        layers = nn.Linear(16, 48), nn.GELU(), nn.Dropout(dropout), nn.Linear(48, 16)
        model = nn.Sequential(*layers).bfloat16()
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
        for step in range(3):
            batch = torch.randn(32, 16).bfloat16()
            for x in batch.chunk(world)[rank if share is None else share].chunk(micro_batches):
                (model(x).square().mean() / micro_batches).backward()
            for parameter in model.parameters():
                dist.all_reduce(parameter.grad, dist.ReduceOp.AVG)
            if world > 1:
                change(model, step)
            optimizer.step()
            optimizer.zero_grad()

    return train


def headline(validation):
    assert not validation
    return validation.details["hints"][0]


def scale_first_gradient(model, step):
    model[0].weight.grad *= 1.1 if step == 1 else 1


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_correct_run_passes_and_a_bug_is_placed(strategy):
    correct, wrong = (run_trial(x) for x in setups(0, 1) if x.strategy == strategy)
    assert correct.validation, correct.validation
    assert wrong.is_placed, wrong.validation


@pytest.mark.parametrize(
    ("seed", "strategy", "precision", "bug"),
    [
        (1, "tensor", "float32", ""),  # A key's bias has a gradient that is only noise.
        (2, "tensor", "bfloat16", ""),  # A ReLU near 0 goes the other way.
        (1000, "tensor", "autocast", ""),  # Adam moves an embedding's element the other way.
        (2021, "expert", "autocast", ""),  # A token goes to another expert.
        (2008, "context", "bfloat16", "loss not scaled"),  # Noise that is scaled is not the cause.
    ],
)
def test_noise_is_not_blamed(seed, strategy, precision, bug):
    trial = run_trial(dataclasses.replace(Setup.drawn(seed, strategy, precision), bug=bug))
    assert trial.is_placed if bug else trial.validation, trial.validation


@pytest.mark.parametrize("other", [1, 2, 4])
def test_an_error_of_a_tenth_in_bfloat16_is_found_in_its_step(other):
    def scale_on_four(model, step):
        if dist.get_world_size() == 4 and other < 4:
            scale_first_gradient(model, step)

    assert compare(data_parallel(micro_batches=2), 4, other)
    validation = compare(data_parallel(scale_on_four), 4, other)
    if other == 4:
        assert validation.outputs["step 3, the gradient of 0.weight"]["error_ratio"] < 1
    else:
        assert "step 2, the gradient of 0.weight" in headline(validation)
        finding = validation.outputs["step 2, the gradient of 0.weight"]["findings"][0]
        assert finding["factor"] == pytest.approx(1.1, abs=0.01)


def test_a_gradient_that_is_all_zeros_is_blamed():
    def forget(model, step):
        model[3].weight.grad.zero_()

    assert "step 1, the gradient of 3.weight" in headline(compare(data_parallel(forget), 2))


def test_replicas_that_differ_by_one_bit_are_wrong():
    def nudge(model, step):
        if dist.get_rank() == 1 and step == 0:
            model[3].weight.data.view(torch.int16)[0, 0] += 1

    assert "3.weight after the optimizer step" in headline(compare(data_parallel(nudge), 2))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"seed": 1}, "do not build the same model"),
        ({"share": 0}, "do not take the same global batch"),
        ({"dropout": 0.5}, "dropout differs between the runs, since 2 draws"),
    ],
)
def test_runs_that_cannot_be_compared_say_so_first(options, reason):
    assert reason in headline(compare(data_parallel(**options), 2))


def test_a_stated_placement_replaces_the_search():
    assert compare(data_parallel(), 2, placements={"0": "Shard(0)"})
    with pytest.raises(twinrank.InputError, match=r"Shard\(1\), but a rank has \[16, 48\]"):
        compare(data_parallel(), 2, placements={"0": "Shard(1)"})
    with pytest.raises(twinrank.InputError, match="matches no module"):
        compare(data_parallel(), 2, placements={"fc*": "Partial"})
    with pytest.raises(twinrank.InputError, match="give Replicate, Partial or Shard"):
        compare(data_parallel(), 2, placements={"0": "split"})


def test_the_assertion_shows_the_report():
    assert_worlds_match(data_parallel(), 2, steps=1)
    with pytest.raises(AssertionError, match=r"(?s)gradient of 0\.weight.*scaled: by 1\.1"):
        assert_worlds_match(data_parallel(scale_first_gradient), 2)


def captured(train, **options):
    def run(rank, world):
        with capture("job", **options):
            train(rank, world)

    return run


def test_a_jobs_folder_is_judged_against_its_simulation():
    twinrank.torch.run(captured(data_parallel(scale_first_gradient)), 2)
    before = Path("job/rank_1.capture.safetensors").read_bytes()
    assert "step 2, the gradient of 0.weight" in headline(
        compare(captured(data_parallel()), 2, "job")
    )
    assert compare(captured(data_parallel(scale_first_gradient)), 2, "job")
    assert Path("job/rank_1.capture.safetensors").read_bytes() == before


def test_a_filter_and_a_cap_leave_tensors_out():
    twinrank.torch.run(captured(data_parallel(), include="3*", max_bytes=8000), 2)
    assert Path("job/rank_0.capture.safetensors").stat().st_size < 12000
    validation = compare(captured(data_parallel(), include="3*"), 2, "job")
    assert validation
    assert all(" 3" in name for name in validation.outputs)
    assert "not saved, since max_bytes was reached: 3" in str(validation)


@pytest.mark.parametrize(
    ("evaluated_rows", "optimizers", "max_bytes"), [(64, 1, 9500), (999, 1, 9500), (0, 2, 4100)]
)
def test_tensors_that_were_dropped_or_replaced_do_not_count_towards_the_cap(
    evaluated_rows, optimizers, max_bytes
):
    # The training step's tensors have 4,032 bytes, and the evaluation's have 128 for each row.
    def train(rank, world):
        torch.manual_seed(0)
        model = nn.Linear(16, 16)
        with torch.no_grad():
            model(torch.randn(evaluated_rows, 16))
        model(torch.randn(4, 16)).square().mean().backward()
        for _ in range(optimizers):
            torch.optim.SGD(model.parameters(), 0.1).step()

    twinrank.torch.run(captured(train, max_bytes=max_bytes), 1)
    assert "not saved" not in str(compare(captured(train), 1, "job"))


def test_a_folder_that_is_incomplete_or_damaged_is_refused():
    twinrank.torch.run(captured(data_parallel()), 2)
    with pytest.raises(twinrank.InputError, match="from 2 ranks, and not 4"):
        compare(data_parallel(), 4, "job")
    last = Path("job/rank_1.capture.safetensors")
    last.write_bytes(last.read_bytes()[:-100])
    with pytest.raises(twinrank.InputError, match=r"rank_1\.capture\.safetensors is damaged"):
        compare(data_parallel(), 2, "job")
    last.unlink()
    with pytest.raises(twinrank.InputError, match="missing; copy the files of all 2 ranks"):
        compare(data_parallel(), 2, "job")


def command(*words):
    words = [sys.executable, "-m", "twinrank.torch", "-n", "4", "--compare-with", *words]
    return subprocess.run(words, capture_output=True, text=True)


def test_the_command_names_the_module_and_writes_its_reports():
    assert "within rounding" in (correct := command("2", EXAMPLE)).stdout, correct.stderr
    assert correct.returncode == 0
    reports = "-o", "r.html", "--json", "r.json", "--junit", "r.xml"
    result = command("1", *reports, EXAMPLE, "--forget-all-reduce")
    assert result.returncode == 1
    assert "first wrong: the backward pass of mlp." in result.stdout.splitlines()[1]
    assert json.loads(Path("r.json").read_text())["verdict"] == "wrong"
    assert ElementTree.parse("r.xml").find(".//failure") is not None
    assert "<svg" in Path("r.html").read_text()


def test_the_command_refuses_a_larger_world_and_a_missing_folder():
    for other, message in (("8", "from 1 to 4"), ("nowhere", "nowhere has no rank_0")):
        result = command(other, EXAMPLE)
        assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_a_model_that_is_initialised_after_sharding_starts_alike():
    from torch.distributed.fsdp import fully_shard

    def train(rank, world):
        torch.manual_seed(0)
        with torch.device("meta"):
            model = nn.Sequential(nn.Linear(8, 7), nn.Tanh())
        fully_shard(model, mesh=dist.init_device_mesh("cpu", (world,)))
        model.to_empty(device="cpu")[0].reset_parameters()
        model(torch.randn(8, 8).chunk(world)[rank]).mean().backward()

    assert compare(train, 2).outputs["step 1, the gradient of 0.weight"]["verdict"] != "wrong"


@pytest.mark.parametrize("reduction", ["AVG", "SUM"])
def test_a_script_without_modules_is_judged_by_its_optimizer(reduction):
    def train(rank, world):
        torch.manual_seed(0)
        optimizer = torch.optim.Adam([weight := torch.randn(16, 16, requires_grad=True)])
        for _ in range(2):
            (torch.randn(8, 16).chunk(world)[rank] @ weight).tanh().mean().backward()
            dist.all_reduce(weight.grad, getattr(dist.ReduceOp, reduction))
            optimizer.step()
            optimizer.zero_grad()

    wanted = "steps compared: 2" if reduction == "AVG" else "by 2, the size of the world"
    assert wanted in str(compare(train, 2))
