"""Tests saving a trace with `twinrank.estimate`, and predicting its time again from the file.

A trace records every rank's kernels, communication and allocations, and knows no cluster.
"""

import pytest

import twinrank

SIZES = {"world": 16, "dp": 2, "causal": 1, "dtype": "bfloat16"}


def test_a_saved_trace_gives_the_estimate_on_another_cluster(tmp_path):
    path = tmp_path / "ring.trace"
    first = twinrank.estimate(
        "ring-attention-backward", cluster="dgx-h100", save_trace=path, **SIZES
    )
    wanted = twinrank.estimate("ring-attention-backward", cluster="dgx-a100", **SIZES)
    assert wanted.time_us != first.time_us
    assert twinrank.estimate(path, cluster="dgx-a100") == wanted
    assert twinrank.estimate(str(path), cluster="dgx-a100") == wanted


def test_a_saved_trace_keeps_the_routing_of_the_data(tmp_path):
    problem = twinrank.generate("moe", world=4)
    path = tmp_path / "moe.trace"
    wanted = twinrank.estimate(
        "moe", problem.inputs, cluster="dgx-h100", save_trace=path, **problem.parameters
    )
    assert twinrank.estimate(path, cluster="dgx-h100") == wanted


def test_bad_traces_and_arguments_are_refused(tmp_path):
    path = tmp_path / "t.trace"
    twinrank.estimate("all-reduce", world=8, cluster="dgx-h100", save_trace=path)
    with pytest.raises(twinrank.InputError, match="give only cluster="):
        twinrank.estimate(path, world=8, cluster="dgx-h100")
    # This cuts off gzip's 8-byte trailer and the last byte of the compressed data.
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(twinrank.InputError, match=r"t\.trace: the file is damaged"):
        twinrank.estimate(path, cluster="dgx-h100")
    with pytest.raises(twinrank.InputError, match="No such file"):
        twinrank.estimate("absent.trace", cluster="dgx-h100")
    with pytest.raises(twinrank.InputError, match="did you mean 'moe'"):
        twinrank.estimate("moee", world=8, cluster="dgx-h100")


def test_a_trace_never_replaces_the_cluster_file(tmp_path):
    cluster = tmp_path / "ours.toml"
    cluster.write_text("base = 'dgx-h100'\n")
    with pytest.raises(twinrank.InputError, match="over the cluster file"):
        twinrank.estimate("all-reduce", world=8, cluster=cluster, save_trace=cluster)
    assert cluster.read_text() == "base = 'dgx-h100'\n"
