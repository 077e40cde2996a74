"""A depthwise causal convolution in PyTorch, over packed sequences that are split among ranks.

`code.style` picks a correct way to round, and `code.bug` adds a bug for validation to catch.
"""

import itertools

import torch
from torch.nn import functional

from .problem import (
    Code,
    Problem,
    Sampler,
    Subject,
    Tensor,
    Tensors,
    World,
    autograd_leaves,
    with_gradients,
)


def _generate(sampler: Sampler, _bug: str) -> Problem:
    ranks, tokens = sampler.pick(2, 4, 8), sampler.pick(16, 128) * sampler.longer(8)
    channels, width = sampler.pick(8, 64), sampler.pick(2, 4, 4, 7)
    # No sequence starts exactly at a shard boundary, so every rank needs its halo.
    inner = [token for token in range(ranks * tokens) if token % tokens]
    shared = {
        "cu_seqlens": torch.tensor([0, *sorted(sampler.sample(inner, 3)), ranks * tokens]),
        "weight": sampler.normal(channels, width, std=0.5),
        "bias": sampler.normal(channels, std=0.5),
    }
    inputs = [
        shared
        | {
            "x": sampler.tokens("x", 1, 1, tokens, channels),
            "grad_y": sampler.gradient(1, tokens, channels),
        }
        for _ in range(ranks)
    ]
    return Problem(inputs, {"activation": sampler.pick("none", "silu")})


def _convolve(x: Tensor, tensors: Tensors, code: Code) -> Tensor:
    """Convolves one sequence, given as [channels, tokens]."""
    # The taps are the kernel's weights along the token axis.
    weight = tensors["weight"].flip(1) if code.bug == "taps reversed" else tensors["weight"]
    padded = functional.pad(x, (weight.shape[1] - 1, 0))
    return functional.conv1d(padded, weight[:, None], tensors["bias"], groups=len(weight))


def _convolve_shard(ranks: World, rank: int, code: Code) -> Tensor:
    """One rank's output before the activation. The halo is the tokens it reads before its shard."""
    tensors = ranks[rank]
    tokens = tensors["x"].shape[1]
    start, end = rank * tokens, (rank + 1) * tokens
    # A correct halo needs width - 1 tokens, and the default of a whole shard covers that.
    halo = {"no halo": 0, "halo one short": tensors["weight"].shape[1] - 2}.get(code.bug, tokens)
    shards = [other["x"][0] for other in ranks]
    if code.bug == "halo's gradient lost":
        shards = [x if index == rank else x.detach() for index, x in enumerate(shards)]
    x = torch.cat(shards).T
    # Each packed sequence is convolved alone, and the halo's own outputs are then dropped.
    first = max(0, start - halo)
    cuts = [] if code.bug == "sequences run together" else tensors["cu_seqlens"].tolist()
    edges = [first, *(cut for cut in cuts if first < cut < end), end]
    pieces = [_convolve(x[:, a:b], tensors, code) for a, b in itertools.pairwise(edges)]
    return torch.cat(pieces, 1)[:, -tokens:].T[None]


def _compute(problem: Problem, code: Code) -> World:
    ranks = [
        autograd_leaves(tensors, in_float32=code.style == "float32") for tensors in problem.inputs
    ]
    ys = [_convolve_shard(ranks, rank, code) for rank in range(len(ranks))]
    if problem.parameters["activation"] == "silu":
        ys = [functional.silu(y) for y in ys]
    torch.autograd.backward(ys, [tensors["grad_y"] for tensors in ranks])
    dtype = problem.inputs[0]["x"].dtype
    return [with_gradients({"y": y}, tensors, dtype) for y, tensors in zip(ys, ranks, strict=True)]


CONVOLUTION = Subject(
    "causal-conv1d",
    ("PyTorch's kernel", "float32"),
    (
        "no halo",
        "halo one short",
        "halo's gradient lost",
        "sequences run together",
        "taps reversed",
    ),
    _generate,
    _compute,
)
