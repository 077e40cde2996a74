"""Tests verdicts on equal terms, on a loss that is a mean over ranks, and on long sequences."""

import functools
import operator
import subprocess

import pytest
import torch
from torch.nn import functional

import twinrank


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_padded", [True, False], ids=["padded", "small"])
def test_a_summed_loss_is_within_rounding_and_still_shows_a_bug(dtype, is_padded):
    torch.manual_seed(3)
    tokens, channels = 3000, 24
    x = torch.randn(1, tokens, channels).to(dtype)
    if is_padded:
        x[:, 500:] = x[:, 500].clone()
    else:
        x /= 1000
    weight, bias = torch.randn(channels, 3).to(dtype), torch.randn(channels).to(dtype)
    leaves = [each.clone().requires_grad_() for each in (weight, bias)]
    sums = functional.conv1d(
        functional.pad(x.mT, (2, 0)), leaves[0][:, None], leaves[1], groups=channels
    )
    y = functional.silu(sums).mT
    grad_weight, grad_bias = torch.autograd.grad(y.sum(), leaves)
    inputs = {"x": x, "weight": weight, "bias": bias, "grad_y": torch.ones_like(y)}

    def validate(factor):
        outputs = {"grad_weight": grad_weight * factor, "grad_bias": grad_bias}
        return twinrank.validate(
            "causal-conv1d", [inputs], [outputs], activation="silu", cu_seqlens=[0, tokens]
        )

    assert validate(1)
    assert not validate(1.05)


@pytest.mark.parametrize("value", [0.1, 0.3, 0.77, 13.1])
def test_a_sum_of_equal_values_passes_in_real_orders_and_not_without_a_rank(value):
    ranks = 64
    x = torch.full((40,), value, dtype=torch.float16)

    def validate(y):
        return twinrank.validate("all-reduce", [{"x": x}] * ranks, [{"y": y}] * ranks)

    def chain(term, count):
        return functools.reduce(operator.add, [term] * count)

    for ranks_in_node in (1, 2, 8, 32):
        assert validate(chain(chain(x, ranks_in_node), ranks // ranks_in_node))
    assert not validate((x.double() * (ranks - 1)).half())


def test_a_passing_figure_well_above_one_is_explained():
    x = torch.tensor([1.1, 2.3], dtype=torch.float32)
    y = (x.double().sum() * (1 + 5e-7)).float()[None]
    validation = twinrank.validate("all-reduce", [{"x": each[None]} for each in x], [{"y": y}] * 2)
    assert validation.outputs["y"]["error_ratio"] > 2
    assert validation
    assert "y has few independent errors" in repr(validation)


def test_a_wrong_shape_may_be_the_fault_of_the_code():
    inputs = [{"x": torch.zeros(4, 6)}] * 2
    with pytest.raises(twinrank.InputError, match="the code may be at fault"):
        twinrank.validate("all-reduce", inputs, [{"y": torch.zeros(6, 4)}] * 2)


def _moe_with_expert_gradients_over(divisor):
    fixture = twinrank.generate("moe", world=4, tokens=6, hidden=8, intermediate=8)
    for inputs in fixture.inputs:
        inputs["grad_out"] = inputs["hidden_states"] / 2
    outputs = twinrank.run("moe", fixture.inputs, **fixture.parameters)
    divided = [
        {name: x / divisor if "_proj_" in name else x for name, x in rank.items()}
        for rank in outputs
    ]
    return twinrank.Fixture("moe", fixture.inputs, divided, fixture.parameters)


def test_a_mean_loss_divides_only_the_gradients_of_the_experts():
    correct, undivided = map(_moe_with_expert_gradients_over, (4, 1))
    assert twinrank.validate_fixture(correct, mean_loss=True)
    assert "--mean-loss" in repr(twinrank.validate_fixture(correct))
    report = twinrank.validate_fixture(undivided, mean_loss=True)
    assert "by 4, the size of the algorithm's group" in repr(report)
    assert report.outputs["grad_gate_weight"]["verdict"] == "identical"


def test_the_command_takes_a_mean_loss(tmp_path):
    twinrank.write_fixture(tmp_path / "moe.h5", _moe_with_expert_gradients_over(4))
    for flags, status in (([], 1), (["--mean-loss"], 0)):
        command = ["twinrank", "validate", tmp_path / "moe.h5", *flags]
        assert subprocess.run(command, capture_output=True, check=False).returncode == status


def test_a_mean_loss_that_changes_nothing_is_refused():
    x = torch.ones(3)
    with pytest.raises(twinrank.InputError, match="changes no output of all-reduce"):
        twinrank.validate("all-reduce", [{"x": x}], [{"y": x}], mean_loss=True)


_SHARD, _DOCUMENT = 4200, 200


@functools.cache
def _long_attention():
    """Both passes on 4 zigzag shards. Short documents make it cheap to compute."""
    torch.manual_seed(0)
    documents = 4 * _SHARD // _DOCUMENT
    q, k, v, grad_out = torch.randn(4, documents, 2, _DOCUMENT, 16).bfloat16()
    leaves = [x.float().requires_grad_() for x in (q, k, v)]
    out, lse = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*leaves, 0, True)
    gradients = torch.autograd.grad(out, leaves, grad_out.float())
    inputs = {"q": q, "k": k, "v": v, "grad_out": grad_out}
    results = zip(("out", "grad_q", "grad_k", "grad_v"), (out, *gradients), strict=True)
    outputs = {name: x.detach().bfloat16() for name, x in results} | {"softmax_lse": lse.detach()}

    def shard(x, rank):
        chunks = x.transpose(1, 2).flatten(0, 1).chunk(8)
        rows = torch.cat([chunks[rank], chunks[7 - rank]])[None]
        return rows if rows.dim() == 4 else rows.mT

    return [
        [{name: shard(x, rank) for name, x in side.items()} for rank in range(4)]
        for side in (inputs, outputs)
    ]


def _validate_long(change=lambda outputs: None, **options):
    inputs, correct = _long_attention()
    outputs = [{name: x.clone() for name, x in rank.items()} for rank in correct]
    change(outputs)
    boundaries = torch.arange(0, 4 * _SHARD + 1, _DOCUMENT)
    settings = {"causal": True, "layout": "zigzag", "cu_seqlens": boundaries}
    return twinrank.validate("ring-attention-forward", inputs, outputs, **settings, **options)


def test_a_long_sequence_is_judged_on_a_sample_and_the_report_says_so():
    sampled, whole = _validate_long(), _validate_long(every_row=True)
    without_lse = _validate_long(lambda outputs: [rank.pop("softmax_lse") for rank in outputs])
    assert sampled.verdict == whole.verdict == without_lse.verdict == "within rounding"
    assert "judged on a sample" in repr(sampled)
    assert "judged on a sample" not in repr(whole)
    for name, output in without_lse.outputs.items():
        assert output["error_ratio"] == pytest.approx(whole.outputs[name]["error_ratio"], rel=0.1)


@pytest.mark.parametrize("name", ["out", "grad_q", "grad_k", "grad_v"])
@pytest.mark.parametrize("row", [0, _SHARD // 2 - 1, _SHARD // 2, _SHARD - 1])
def test_the_sample_has_every_edge_and_reports_the_true_row(name, row):
    validation = _validate_long(lambda outputs: outputs[2][name][0, row, 1].add_(1))
    assert f"first: rank 2 [0, {row}, 1, 0]" in repr(validation)
    assert validation.outputs[name]["wrong_ranks"] == [2]


def test_the_sample_has_rows_that_are_not_finite():
    validation = _validate_long(lambda outputs: outputs[1]["grad_q"][0, 777, 0].fill_(torch.nan))
    assert "rank 1 [0, 777, 0, 0] is nan" in repr(validation)


def test_a_long_output_of_the_wrong_shape_is_refused():
    with pytest.raises(twinrank.InputError, match=rf"give bfloat16 ?\[1, {_SHARD}, 2, 16\]"):
        _validate_long(lambda outputs: outputs[0].update(out=outputs[0]["out"][:, 1:]))
