"""All-gather and a linear layer."""

import torch
from torch.nn import functional

from .problem import Code, Dice, Family, Problem, Tensor, World, at_least_float32
from .sums import sum_over_ranks


def _draw(algorithm: str, dice: Dice, _bug: str) -> Problem:
    ranks, tokens, features = dice.of(2, 4), dice.of(2, 8), dice.of(8, 48)
    hidden, mean = dice.of(512, 1000, 4096), dice.of(0, 0, 0.5)
    inputs = [
        {
            "x": dice.normal(1, tokens, hidden, mean=mean),
            "weight": dice.normal(features, hidden, gain=0.02, mean=mean * 0.02),
            "bias": dice.normal(features, gain=0.1),
            "grad_y": dice.normal(1, ranks * tokens, features),
        }
        for _ in range(ranks)
    ]
    return Problem(algorithm, inputs)


def _layer(x: Tensor, weight: Tensor, bias: Tensor, code: Code) -> Tensor:
    if code.bug == "last term left out":
        x, weight = x[:, :-1], weight[:, :-1]
    if code.style == "PyTorch's kernel" and not code.bug:
        return functional.linear(x, weight, bias)
    narrow = x.dtype if x.element_size() == 2 else torch.float16
    step = 1 if code.style == "one chain" else 128
    if code.bug == "accumulates in 16 bits":
        step = 16
    total = at_least_float32(bias).expand(len(x), -1)
    for a, b in zip(*(at_least_float32(t).split(step, 1) for t in (x, weight)), strict=True):
        total = torch.addmm(total, a, b.T)
        if code.bug == "accumulates in 16 bits":
            total = total.to(narrow).to(total.dtype)
    return (total + bias if code.bug == "bias added twice" else total).to(x.dtype)


def _compute(problem: Problem, code: Code) -> World:
    shards = [own["x"][0] for own in problem.inputs]
    shares = [own["grad_y"] @ own["weight"] for own in problem.inputs]
    grad_x = sum_over_ranks(shares, Code("ring", code.bug)).chunk(len(shards), 1)
    outputs = []
    for rank, own in enumerate(problem.inputs):
        x = torch.cat(shards[rank:] + shards[:rank] if code.bug == "own tokens first" else shards)
        outputs.append(
            {
                "y": _layer(x, own["weight"], own["bias"], code)[None],
                "grad_x": grad_x[rank],
                "grad_weight": own["grad_y"][0].T @ x,
                "grad_bias": own["grad_y"][0].sum(0),
            }
        )
    return outputs


LINEAR = Family(
    ("all-gather-linear",),
    ("PyTorch's kernel", "one chain", "split along K"),
    (
        "last term left out",
        "accumulates in 16 bits",
        "bias added twice",
        "own tokens first",
        "a rank left out",
    ),
    _draw,
    _compute,
)
