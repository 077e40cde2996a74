"""Tests `validate_function`, which judges a kernel against the user's own reference."""

import pytest
import torch
from torch.nn import functional

import twinrank
from twinrank.testing import assert_function_matches

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def attention(q, k, v, scale):
    return {"out": ((q @ k.mT).float() * scale).softmax(-1).to(v.dtype) @ v}


def attention_inputs(dtype, seed=0):
    torch.manual_seed(seed)
    return {name: torch.randn(1, 2, 96, 32).to(dtype) for name in "qkv"} | {"scale": 32**-0.5}


def fused(inputs):
    return functional.scaled_dot_product_attention(inputs["q"], inputs["k"], inputs["v"])


@pytest.mark.parametrize("dtype", DTYPES)
def test_another_kernel_passes_and_a_small_error_does_not(dtype):
    for seed in range(5):
        inputs = attention_inputs(dtype, seed)
        out = fused(inputs)
        assert twinrank.validate_function(attention, inputs, {"out": out})
        scaled = twinrank.validate_function(attention, inputs, {"out": out * 1.05})
        assert scaled.outputs["out"]["findings"][0]["factor"] == pytest.approx(1.05, abs=0.005)
        out[0, 1, 95] = out[0, 1, 94]
        one_row = twinrank.validate_function(attention, inputs, {"out": out})
        assert one_row.outputs["out"]["first"]["index"][:3] == [0, 1, 95]


@pytest.mark.parametrize("dtype", DTYPES)
def test_gradients_scalars_and_integers(dtype):
    def reference(x, weight):
        y = functional.layer_norm(x, [64], weight)
        (loss := y.float().square().mean()).backward()
        return {"loss": loss, "grad_weight": weight.grad, "is_positive": x > 0}

    torch.manual_seed(0)
    inputs = {
        "x": torch.randn(128, 64).to(dtype),
        "weight": torch.rand(64).to(dtype).requires_grad_(),
    }
    exact = reference(inputs["x"].double(), inputs["weight"].detach().double().requires_grad_())
    outputs = exact | {"grad_weight": exact["grad_weight"].to(dtype)}
    assert_function_matches(reference, inputs, outputs)
    assert inputs["weight"].grad is None
    outputs["is_positive"][3, 3] ^= True
    with pytest.raises(AssertionError, match=r"is_positive +WRONG: 1 of 8192"):
        assert_function_matches(reference, inputs, outputs)


def test_a_near_tie_may_go_either_way():
    def route(x, gate, experts):
        return {"y": experts[(x @ gate).topk(1).indices[:, 0]]}

    torch.manual_seed(0)
    inputs = {"x": torch.randn(2048, 16), "gate": torch.randn(16, 8), "experts": torch.randn(8, 4)}
    inputs = {name: x.bfloat16() for name, x in inputs.items()}
    y = route(**{name: x.float() for name, x in inputs.items()})["y"].bfloat16()
    assert not torch.equal(y, route(**inputs)["y"])
    assert "near ties" in str(validation := twinrank.validate_function(route, inputs, {"y": y}))
    assert validation
    assert not twinrank.validate_function(route, inputs, {"y": y.roll(1, 0)})


@pytest.mark.parametrize(
    ("reference", "outputs", "message"),
    [
        (attention, {"output": torch.ones(1)}, "returns no 'output'"),
        (attention, {"out": torch.ones(96, 32)}, "code under test may be at fault"),
        (attention, {}, "no outputs to validate"),
        (lambda **inputs: fused(inputs), {"out": torch.ones(1)}, "return a dict"),
    ],
)
def test_bad_arguments_are_refused(reference, outputs, message):
    with pytest.raises(twinrank.InputError, match=message):
        twinrank.validate_function(reference, attention_inputs(torch.float32), outputs)
