"""Validates PyTorch's attention under each mask, and tests the hints when a feature is left out."""

import numpy as np
import pytest
import torch
from pytorch_attention import BACKWARD, FORWARD, ULYSSES, Case, needs_eager

import twinrank

FEATURES = {
    "causal": True,
    "sliding_window": 11,
    "cu_seqlens": [0, 5, 6, 6, 31, 48],
    "softcap": 5.0,
    "sinks": torch.tensor([0.5, 2, -1, 4]),
}
DOCUMENTS = "with the input cu_seqlens = [0, 5, 6, 31, 48]"

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
each_algorithm = pytest.mark.parametrize(
    ("algorithm", "layout"),
    [(FORWARD, "contiguous"), (FORWARD, "zigzag"), (BACKWARD, "zigzag"), (ULYSSES, None)],
)


def only(*names):
    return {name: FEATURES[name] for name in names}


def without(name):
    return only(*(FEATURES.keys() - {name}))


def validated(case, code, declared):
    """Validates code that has one set of features, against a problem that declares another."""
    inputs, outputs = case.run(code, compute_in=torch.float32 if needs_eager(code) else None)
    for rank in outputs:
        if "sinks" not in declared:
            rank.pop("grad_sinks", None)
    return twinrank.validate(case.algorithm, inputs, outputs, layout=case.layout, **declared)


def explanation(validation):
    """The change that the hints say brings the outputs within rounding."""
    assert validation.verdict == "wrong"
    change, found, _ = validation.details["hints"][-1].partition(", the stored outputs are within")
    assert found, validation
    return change


@each_dtype
@each_algorithm
def test_pytorch_is_right_with_each_feature_and_with_all(algorithm, layout, dtype):
    sets = [only(name) for name in FEATURES] + [only("causal", name) for name in FEATURES]
    for features in [*sets, without("causal"), FEATURES]:
        for value_dim in (16, 24):
            case = Case(algorithm, dtype, layout, value_dim=value_dim)
            validation = validated(case, features, features)
            assert validation, features
            assert validation.details["skipped"] == []


@pytest.mark.parametrize("algorithm", [FORWARD, ULYSSES])
def test_eager_attention_in_bfloat16_is_right_if_it_declares_rounded_scores(algorithm):
    for features in (only("softcap"), only("sinks"), FEATURES):
        inputs, outputs = Case(algorithm, torch.bfloat16).run(features)
        assert twinrank.validate(algorithm, inputs, outputs, rounding="default,scores", **features)


@each_dtype
@each_algorithm
@pytest.mark.parametrize(
    ("name", "if_code_lacks_it", "if_undeclared"),
    [
        ("causal", "with causal=0", "with causal=1"),
        ("sliding_window", "with sliding_window=0", "with sliding_window=11"),
        ("cu_seqlens", "without the input cu_seqlens", DOCUMENTS),
        ("softcap", "with softcap=0", "with softcap=5"),
        ("sinks", "without the input sinks", "with the input sinks = ["),
    ],
    ids=list(FEATURES),
)
def test_names_the_feature_left_out(
    algorithm, layout, dtype, name, if_code_lacks_it, if_undeclared
):
    case = Case(algorithm, dtype, layout, value_dim=8)
    for has, lacks in ((FEATURES, without(name)), (only(name), {})):
        if (algorithm, name) == (BACKWARD, "sinks"):
            # The sinks reach dq, dk and dv only through softmax_lse, which is an input here.
            assert validated(case, has, lacks)
            continue
        assert explanation(validated(case, lacks, has)) == if_code_lacks_it
        found = explanation(validated(case, has, lacks))
        assert found.startswith(if_undeclared) if name == "sinks" else found == if_undeclared


def test_gives_the_values_of_several_undeclared_features():
    assert explanation(validated(Case(FORWARD, torch.float32), FEATURES, {})) == (
        f"with causal=1 sliding_window=11 softcap=5 and {DOCUMENTS} "
        "and with the input sinks = [0.5, 2, -1, 4]"
    )


@each_dtype
@pytest.mark.parametrize(("name", "value"), [("sliding_window", 12), ("softmax_scale", 0.2)])
def test_names_another_value_of_a_parameter(dtype, name, value):
    validation = validated(Case(ULYSSES, dtype), FEATURES | {name: value}, FEATURES)
    assert explanation(validation) == f"with {name}={value}"


@each_dtype
@pytest.mark.parametrize("features", [{}, FEATURES], ids=["plain", "all"])
def test_blames_no_feature_for_an_unrelated_bug(dtype, features):
    case = Case(ULYSSES, dtype)
    for bug in (
        lambda rank, out: out * 0.9,
        lambda rank, out: out.roll(1, 2),
        lambda rank, out: out * (rank != 2),
        lambda rank, out: out + 0.02 * out.roll(1, 3),
    ):
        inputs, outputs = case.run(features, torch.float32)
        outputs = [{"out": bug(rank, each["out"])} for rank, each in enumerate(outputs)]
        validation = twinrank.validate(ULYSSES, inputs, outputs, **features)
        assert not validation
        assert len(validation.details["hints"]) == 1, validation


@each_dtype
def test_judges_the_sum_of_the_shares_of_grad_sinks(dtype):
    inputs, outputs = Case(FORWARD, dtype).run(FEATURES, torch.float32)
    total = outputs[0]["grad_sinks"]

    def with_shares(*fractions):
        shares = [{"grad_sinks": total * fraction} for fraction in fractions]
        return twinrank.validate(FORWARD, inputs, shares, **FEATURES)

    assert with_shares(0.25, 0.25, 0.25, 0.25)
    assert with_shares(0, 2, 0, -1)
    assert not with_shares(0.25, 0.25, 0.25, 0)
    all_reduced = with_shares(1, 1, 1, 1)
    assert not all_reduced
    assert "from before any all-reduce" in all_reduced.details["hints"][-1]
    with pytest.raises(twinrank.InputError, match="add the input 'sinks'"):
        twinrank.validate(FORWARD, inputs, outputs)


def test_takes_whole_inputs_in_each_form():
    inputs, _ = Case(FORWARD, torch.float32).run({})
    boundaries = FEATURES["cu_seqlens"]
    expected = twinrank.run(FORWARD, [rank | {"cu_seqlens": boundaries} for rank in inputs])
    assert not twinrank.validate(FORWARD, inputs, expected)
    for form in (tuple(boundaries), np.array(boundaries, "i4"), torch.tensor(boundaries)):
        absent = {"sinks": None, "sliding_window": None, "softcap": None}
        validation = twinrank.validate(FORWARD, inputs, expected, cu_seqlens=form, **absent)
        assert validation.verdict == "identical"
    expected = twinrank.run(FORWARD, inputs, **only("sinks"))
    assert (
        twinrank.validate(FORWARD, inputs, expected, sinks=[0.5, 2, -1, 4]).verdict == "identical"
    )
    with pytest.raises(twinrank.InputError, match="'q' is also given as a keyword"):
        twinrank.run(FORWARD, inputs, q=inputs[0]["q"])


def test_imports_the_features_from_saved_ranks(importer):
    inputs, outputs = Case(ULYSSES, torch.float32).run(FEATURES)
    for rank, tensors in enumerate(zip(inputs, outputs, strict=True)):
        twinrank.save_rank("dump", ULYSSES, *tensors, rank=rank, world=4, **FEATURES)
    assert twinrank.validate_fixture(importer(f"{ULYSSES} dump")).verdict == "within rounding"
    with pytest.raises(twinrank.InputError, match="'sinks' is an input"):
        twinrank.save_rank("dump", ULYSSES, outputs={}, rank=0, world=4, **only("sinks"))

    config = {"is_causal": True, "sliding_window": 11, "attn_logit_softcapping": 5}
    torch.save(only("cu_seqlens", "sinks") | {"config": config}, "shared.pt")
    for rank in range(4):
        torch.save(inputs[rank] | outputs[rank], f"rank{rank}.pt")
    fixture = importer(f"{ULYSSES} rank0.pt rank1.pt rank2.pt rank3.pt --shared shared.pt")
    assert twinrank.validate_fixture(fixture).verdict == "within rounding"
