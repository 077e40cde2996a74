"""A causal convolution over packed sequences."""

import itertools

import torch
from torch.nn import functional

from .problem import Code, Dice, Family, Problem, Tensor, Tensors, World, trainable, with_gradients


def _draw(algorithm: str, dice: Dice, _bug: str) -> Problem:
    ranks, tokens = dice.of(2, 4, 8), dice.of(16, 128)
    channels, width = dice.of(8, 64), dice.of(2, 4, 4, 7)
    inner = [token for token in range(ranks * tokens) if token % tokens]
    shared = {
        "cu_seqlens": torch.tensor([0, *sorted(dice.sample(inner, 3)), ranks * tokens]),
        "weight": dice.normal(channels, width, gain=0.5),
        "bias": dice.normal(channels, gain=0.5),
    }
    inputs = [
        shared | {name: dice.normal(1, tokens, channels) for name in ("x", "grad_y")}
        for _ in range(ranks)
    ]
    return Problem(algorithm, inputs, {"activation": dice.of("none", "silu")})


def _convolve(x: Tensor, own: Tensors, code: Code) -> Tensor:
    """One sequence, as [channels, tokens]."""
    weight = own["weight"].flip(1) if code.bug == "taps reversed" else own["weight"]
    padded = functional.pad(x, (weight.shape[1] - 1, 0))
    return functional.conv1d(padded, weight[:, None], own["bias"], groups=len(weight))


def _shard(ranks: World, rank: int, code: Code) -> Tensor:
    own = ranks[rank]
    tokens = own["x"].shape[1]
    start, end = rank * tokens, (rank + 1) * tokens
    halo = {"no halo": 0, "halo one short": own["weight"].shape[1] - 2}.get(code.bug, tokens)
    shards = [other["x"][0] for other in ranks]
    if code.bug == "halo's gradient lost":
        shards = [x if index == rank else x.detach() for index, x in enumerate(shards)]
    x = torch.cat(shards).T
    first = max(0, start - halo)
    cuts = [] if code.bug == "sequences run together" else own["cu_seqlens"].tolist()
    edges = [first, *(cut for cut in cuts if first < cut < end), end]
    pieces = [_convolve(x[:, a:b], own, code) for a, b in itertools.pairwise(edges)]
    return torch.cat(pieces, 1)[:, -tokens:].T[None]


def _compute(problem: Problem, code: Code) -> World:
    ranks = [trainable(own, in_float32=code.style == "float32") for own in problem.inputs]
    ys = [_shard(ranks, rank, code) for rank in range(len(ranks))]
    if problem.parameters["activation"] == "silu":
        ys = [functional.silu(y) for y in ys]
    torch.autograd.backward(ys, [own["grad_y"] for own in ranks])
    dtype = problem.inputs[0]["x"].dtype
    return [with_gradients({"y": y}, own, dtype) for y, own in zip(ys, ranks, strict=True)]


CONVOLUTION = Family(
    ("causal-conv1d",),
    ("PyTorch's kernel", "float32"),
    (
        "no halo",
        "halo one short",
        "halo's gradient lost",
        "sequences run together",
        "taps reversed",
    ),
    _draw,
    _compute,
)
