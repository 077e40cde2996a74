"""A column-parallel linear layer in PyTorch, applied to the all-gathered sequence.

`code.style` picks a correct order of summation, and `code.bug` adds a bug for validation to catch.
"""

import torch
from torch.nn import functional

from .problem import Code, Problem, Sampler, Subject, Tensor, World, at_least_float32, is_16_bit
from .reductions import sum_over_ranks


def _generate(sampler: Sampler, _bug: str) -> Problem:
    ranks, tokens, features = sampler.pick(2, 4), sampler.pick(2, 8), sampler.pick(8, 48)
    hidden, mean = sampler.pick(512, 1000, 4096), sampler.pick(0, 0, 0.5)
    tokens *= sampler.longer(8)
    inputs = [
        {
            "x": sampler.tokens("x", 1, 1, tokens, hidden, mean=mean),
            "weight": sampler.normal(features, hidden, std=0.02, mean=mean * 0.02),
            "bias": sampler.normal(features, std=0.1),
            "grad_y": sampler.gradient(1, ranks * tokens, features),
        }
        for _ in range(ranks)
    ]
    return Problem(inputs)


def _layer(x: Tensor, weight: Tensor, bias: Tensor, code: Code) -> Tensor:
    if code.bug == "last term left out":
        x, weight = x[:, :-1], weight[:, :-1]
    if code.style == "PyTorch's kernel" and not code.bug:
        return functional.linear(x, weight, bias)
    narrow = x.dtype if is_16_bit(x) else torch.float16
    # The GEMM adds `step` columns of K to its accumulator at a time. "one chain" adds them singly.
    step = 1 if code.style == "one chain" else 128
    if code.bug == "accumulates in 16 bits":
        step = 16
    accumulator = at_least_float32(bias).expand(len(x), -1)
    for a, b in zip(*(at_least_float32(t).split(step, 1) for t in (x, weight)), strict=True):
        accumulator = torch.addmm(accumulator, a, b.T)
        if code.bug == "accumulates in 16 bits":
            accumulator = accumulator.to(narrow).to(accumulator.dtype)
    return (accumulator + bias if code.bug == "bias added twice" else accumulator).to(x.dtype)


def _compute(problem: Problem, code: Code) -> World:
    shards = [tensors["x"][0] for tensors in problem.inputs]
    # Each rank's features give one term of grad_x, and the terms are then reduce-scattered.
    partial_grads = [tensors["grad_y"] @ tensors["weight"] for tensors in problem.inputs]
    grad_x = sum_over_ranks(partial_grads, Code("ring", code.bug)).chunk(len(shards), 1)
    outputs = []
    for rank, tensors in enumerate(problem.inputs):
        # This bug gathers the shards starting from this rank's own, and not from rank 0's.
        x = torch.cat(shards[rank:] + shards[:rank] if code.bug == "own tokens first" else shards)
        outputs.append(
            {
                "y": _layer(x, tensors["weight"], tensors["bias"], code)[None],
                "grad_x": grad_x[rank],
                "grad_weight": tensors["grad_y"][0].T @ x,
                "grad_bias": tensors["grad_y"][0].sum(0),
            }
        )
    return outputs


LINEAR = Subject(
    "all-gather-linear",
    ("PyTorch's kernel", "one chain", "split along K"),
    (
        "last term left out",
        "accumulates in 16 bits",
        "bias added twice",
        "own tokens first",
        "a rank left out",
    ),
    _generate,
    _compute,
)
