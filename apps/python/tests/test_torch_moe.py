"""Validates the MoE blocks of transformers, as they are and with one feature left out."""

import functools

import pytest
import torch

import twinrank

pytest.importorskip("transformers")

from transformers_moe import (
    deepseek_block,
    inputs_and_outputs,
    mixtral_block,
    qwen_block,
    randomise,
)

BLOCKS = {
    "mixtral": mixtral_block,
    "qwen3": qwen_block,
    "qwen3 unnormalised": functools.partial(qwen_block, norm_topk_prob=False),
    "deepseek-v3": deepseek_block,
}
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


def run_block(make_block, dtype):
    torch.manual_seed(0)
    block, parameters = make_block()
    randomise(block, dtype)
    return (*inputs_and_outputs(block, ranks=4, tokens=12), parameters)


def without(ranks, part_of_name):
    return [{name: x for name, x in rank.items() if part_of_name not in name} for rank in ranks]


def hint_of(validation):
    assert validation.verdict == "wrong"
    _declared_parameters, hint = validation.details["hints"]
    assert "dispatcher" not in hint
    return hint


@each_dtype
@pytest.mark.parametrize("dispatcher", ["alltoall", "deepep"])
@pytest.mark.parametrize("model", BLOCKS)
def test_outputs_and_gradients_are_within_rounding(model, dispatcher, dtype):
    inputs, outputs, parameters = run_block(BLOCKS[model], dtype)
    validation = twinrank.validate(
        "moe", inputs, outputs, dispatcher=dispatcher, ranks_per_node=2, **parameters
    )
    assert validation.verdict == "within rounding"
    assert validation.details["skipped"] == []


@each_dtype
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("mixtral", "norm_topk_prob=1"),
        ("qwen3", "norm_topk_prob=1"),
        ("deepseek-v3", "norm_topk_prob=1"),
        ("deepseek-v3", "scoring_func=sigmoid"),
        ("deepseek-v3", "routed_scaling_factor=2.5"),
        ("deepseek-v3", "n_group=4 topk_group=2"),
    ],
)
def test_hint_names_an_undeclared_setting(model, settings, dtype):
    inputs, outputs, parameters = run_block(BLOCKS[model], dtype)
    parameters |= {setting.split("=")[0]: None for setting in settings.split()}
    hint = hint_of(twinrank.validate("moe", inputs, outputs, **parameters))
    assert hint.startswith(f"with {settings}, the stored outputs are within rounding")


@each_dtype
@pytest.mark.parametrize("name", ["e_score_correction_bias", "shared_"])
def test_hint_names_an_undeclared_input(name, dtype):
    inputs, outputs, parameters = run_block(deepseek_block, dtype)
    validation = twinrank.validate(
        "moe", without(inputs, name), without(outputs, name), **parameters
    )
    assert name in hint_of(validation)


@each_dtype
def test_hint_names_a_setting_that_the_block_lacks(dtype):
    inputs, outputs, parameters = run_block(BLOCKS["qwen3 unnormalised"], dtype)
    parameters["norm_topk_prob"] = True
    with_out = twinrank.validate("moe", inputs, outputs, **parameters)
    only_gradients = twinrank.validate("moe", inputs, without(outputs, "out"), **parameters)
    for validation in (with_out, only_gradients):
        assert hint_of(validation).startswith(
            "with norm_topk_prob=0, the stored outputs are within"
        )


def test_hint_names_a_setting_that_only_the_gradients_show():
    torch.manual_seed(0)
    block, parameters = mixtral_block()
    randomise(block, torch.bfloat16)
    # With logits this small, a sigmoid gives the same renormalised weights but half the gradient.
    block.gate.weight.data /= 128
    inputs, outputs = inputs_and_outputs(block, ranks=2, tokens=12)
    validation = twinrank.validate("moe", inputs, outputs, scoring_func="sigmoid", **parameters)
    assert validation.outputs["out"]["verdict"] == "within rounding"
    assert hint_of(validation).startswith("with scoring_func=softmax, the stored outputs are")


def test_importer_takes_the_keys_of_a_config(importer):
    inputs, outputs, parameters = run_block(deepseek_block, torch.bfloat16)
    config = parameters | {"ranks_per_node": None, "hidden_act": "silu"}
    config["n_routed_experts"] = config.pop("num_experts")
    config["num_experts_per_tok"] = config.pop("top_k")
    for rank, tensors in enumerate(inputs):
        torch.save(tensors | outputs[rank] | {"config": config}, f"dump/rank_{rank}.pt")
    fixture = importer("moe dump")
    assert parameters.items() <= fixture.parameters.items()
    assert twinrank.validate_fixture(fixture).verdict == "within rounding"
