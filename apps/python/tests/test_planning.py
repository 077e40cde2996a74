"""Tests `plan`, `sweep` and `calibrate`, and holds the planner to published training runs."""

import csv
import html
import json
import os
import statistics
import subprocess
from collections import defaultdict
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import twinrank

SMALL = {"cluster": "dgx-h100", "seq": "8K", "tokens_per_step": "256K", "max_gpus": 32}


def command_json(line):
    output = subprocess.run(["twinrank", *line.split(), "--json"], capture_output=True, check=True)
    return json.loads(output.stdout) | {"command": ""}


def test_plan_gives_what_the_command_gives():
    plan = twinrank.plan(
        "mixtral-8x7b",
        **SMALL | {"cluster": ["dgx-h100", "dgx-b200"]},
        layout={"tp": [1, 2], "ep_overlap": True},
        precision="fp8",
        optimizer_state="bf16",
        skew=0.1,
        total_tokens="10B",
        deadline=timedelta(days=2),
        mtbf="1000h",
        price=np.array([2, 5]),
        reserve="2GiB",
        top=2,
    )
    assert plan.details == command_json(
        "plan mixtral-8x7b --cluster dgx-h100,dgx-b200 --seq 8K --tokens-per-step 256K "
        "--max-gpus 32 --layout tp=1/2,ep_overlap=1 --precision fp8 --optimizer-state bf16 "
        "--skew 0.1 --total-tokens 10B --deadline 2d --mtbf 1000h --price 2,5 "
        "--reserve 2GiB --top 2"
    )
    assert plan.feasible
    assert plan.best["run_time_us"] <= 2 * 86_400e6
    assert f"--expert-model-parallel-size {plan.best['ep']}" in plan.emit("megatron")


def test_sweep_gives_what_the_command_gives():
    swept = twinrank.sweep("moe", world=[8, 2], cluster="dgx-h100", tokens=[64, "1K"], hidden=128)
    assert swept.details == command_json(
        "sweep moe --world 2,8 --cluster dgx-h100 --set tokens=64,1K hidden=128"
    )
    assert swept.best["tokens"] == 1024
    with pytest.raises(twinrank.InputError, match="no layout to launch"):
        swept.emit("megatron")


def test_dicts_stand_for_files(tmp_path):
    config = {"model_type": "llama", "num_hidden_layers": 4}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "c.toml").write_text(
        'base = "dgx-h100"\nname = "c"\nnics_per_node = 2\n[gpu]\nmemory = "20 GiB"\nname = "X"'
    )
    (tmp_path / "f.toml").write_text('base = "eager"\ngradient_bytes = 2')
    cluster = {
        "base": "dgx-h100",
        "name": "c",
        "nics_per_node": np.int64(2),
        "gpu.memory": "20 GiB",
        "gpu": {"name": "X"},
    }
    from_dicts = twinrank.plan(
        config, **SMALL | {"cluster": cluster}, framework={"base": "eager", "gradient_bytes": 2}
    )
    from_files = twinrank.plan(
        tmp_path, **SMALL | {"cluster": tmp_path / "c.toml"}, framework=tmp_path / "f.toml"
    )
    assert from_dicts.layouts == from_files.layouts
    assert from_dicts.layouts != twinrank.plan(config, **SMALL).layouts
    with pytest.raises(twinrank.InputError, match="cluster file"):
        from_files.write_html(tmp_path / "c.toml")


def test_dotted_keys_of_one_table_all_count():
    errors = {"error.dense.median_percent": 1, "error.dense.p90_percent": 2}
    plan = twinrank.plan("gpt2", **SMALL, framework={"base": "megatron", **errors})
    assert plan.details["step_error"] == {"median_percent": 1, "p90_percent": 2}


def test_a_notebook_shows_the_report(tmp_path):
    plan = twinrank.plan("gpt2", **SMALL | {"cluster": {"base": "dgx-h100", "name": '"><b>'}})
    plan.write_html(tmp_path / "plan.html")
    shown = plan._repr_html_()
    assert html.escape((tmp_path / "plan.html").read_text()) in shown
    assert "<b>" not in shown
    assert "1 H100 GPU runs gpt2" in repr(plan)


def test_the_csv_has_a_row_for_each_layout(tmp_path):
    plan = twinrank.plan("gpt2", **SMALL)
    plan.write_csv(tmp_path / "plan.csv")
    with (tmp_path / "plan.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["gpus"]) for row in rows] == [layout["gpus"] for layout in plan.layouts]


def test_a_calibration_is_a_cluster(tmp_path):
    slow = {"base": "dgx-h100", "network.efficiency": 0.6}

    def time_us(cluster, elements):
        return twinrank.estimate("all-reduce", world=64, cluster=cluster, shape=[elements]).time_us

    rows = [f"all-reduce,8,8,{4 << power},{time_us(slow, 1 << power)}" for power in range(22, 31)]
    timings = tmp_path / "timings.csv"
    timings.write_text("\n".join(["collective,nodes,ranks_per_node,bytes,time_us", *rows]))
    fit = twinrank.calibrate(timings, cluster="dgx-h100")
    assert not fit.contradicts_hardware
    fit.write_toml(tmp_path / "ours.toml")
    wanted = time_us(slow, 3 << 26)
    assert time_us("dgx-h100", 3 << 26) < 0.85 * wanted
    for cluster in (fit, tmp_path / "ours.toml"):
        assert time_us(cluster, 3 << 26) == pytest.approx(wanted, rel=0.05)
    assert "<pre>" in fit._repr_html_()
    with pytest.raises(twinrank.InputError, match="timings file"):
        fit.write_toml(timings)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"seq": "8 tokens"}, "seq is '8 tokens'"),
        ({"seq": 0.5}, "whole number"),
        ({"total_tokens": "1T", "deadline": "60"}, "deadline is '60'"),
        ({"total_tokens": "1T", "mtbf": 50_000}, "mtbf is 50000"),
        ({"total_tokens": 14}, "less than a step"),
        ({"reserve": 4}, "4 bytes"),
        ({"lora": True}, "lora is True"),
        ({"deadline": "60d"}, "total tokens"),
        ({"price": [1, 2]}, "one for each"),
        ({"precision": "fp6"}, "fp8"),
        ({"cluster": {"base": "dgx-h100", "nic_bandwith": "1 Gb/s"}}, "nic_bandwidth"),
        ({"cluster": {"base": "dgx-h100", "seed": object()}}, "numbers, strings"),
        ({"cluster": 8}, "preset's name"),
        ({"layout": {"tp": 5}}, "divide the heads"),
    ],
)
def test_bad_input_is_named(keywords, words):
    with pytest.raises(twinrank.InputError, match=words):
        twinrank.plan("gpt2", **SMALL | keywords)


@pytest.mark.skipif("TWINRANK_RUNS" not in os.environ, reason="TWINRANK_RUNS names no folder")
def test_published_runs_are_within_the_error_that_plans_quote():
    folder = Path(os.environ["TWINRANK_RUNS"])
    errors = defaultdict(list)
    quoted = {}
    fits = []
    for run in csv.DictReader((folder / "training.csv").read_text().splitlines()):
        own_cluster = folder / "clusters" / f"{run['cluster']}.toml"
        plan = twinrank.plan(
            folder / "models" / f"{run['model']}.json",
            cluster=own_cluster if own_cluster.exists() else run["cluster"],
            seq=run["seq"],
            tokens_per_step=int(run["seq"]) * int(run["global_batch"]),
            **{key: run[key] for key in ("layout", "precision", "framework")},
        )
        fits.append(plan.best["fits_in_memory"])
        quoted[run["kind"]] = plan.details["step_error"]["median_percent"]
        for name, ours, theirs in (
            (run["kind"], plan.best["step_time_us"] / 1e6, run["step_time_s"]),
            ("allocated", plan.best["peak_memory_bytes"] / 2**30, run["allocated_gib"]),
        ):
            if theirs:
                errors[name].append(100 * abs(ours / float(theirs) - 1))
    assert statistics.mean(fits) >= 0.95
    for name, limit in (quoted | {"allocated": 3}).items():
        assert statistics.median(errors[name]) <= limit, name
